//! What each format's schema and metadata keep.

use apache_avro::{Codec, Schema};
use bytes::Bytes;
use parquet::basic::Compression;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::parser::parse_message_type;

use super::*;
use crate::files::Contents;
use crate::files::statistics::Bound;
use crate::rewrite::parquet_rows::{read_metadata, visit_rows};
use crate::rewrite::range_reader::decode_object;

fn decode_footer(bytes: &[u8]) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(&Bytes::copy_from_slice(bytes)).unwrap()
}

#[tokio::test]
async fn parquet_keeps_types_field_ids_and_codec() {
    let expected = PARQUET_SCHEMA
        .replace("optional binary Sku (STRING) = 10;", "")
        .replace("int64 quantity", "fixed_len_byte_array(16) quantity (DECIMAL(38,9))");
    let codecs = [Compression::GZIP(Default::default()), Compression::ZSTD(Default::default())];
    for (compression, first_id) in codecs.into_iter().zip([0, 2]) {
        let transform = remove_columns(&["items.sku"])
            .cast_column("items.quantity", cast_to_decimal(38, 9))
            .filter_rows(move |row| get_id(row) >= first_id);
        let input = encode_parquet(&create_orders(10), compression);
        let footer =
            decode_footer(&rewrite_bytes(Format::Parquet, &input, transform).await.unwrap());
        assert_eq!(*footer.file_metadata().schema(), parse_message_type(&expected).unwrap());
        assert!(
            footer.row_group(0).columns().iter().all(|chunk| chunk.compression() == compression)
        );
        let entries = footer.file_metadata().key_value_metadata().unwrap();
        assert_eq!(entries.iter().map(|entry| &entry.key).collect_vec(), ["writer.date.proleptic"]);
        let id = Contents::of(&footer).unwrap().statistics.columns.remove(0);
        assert_eq!([id.lower, id.upper], [first_id.into(), 9].map(|id| Some(Bound::Number(id))));
    }
}

#[tokio::test]
async fn parquet_projection_copies_column_chunks_verbatim() {
    let input = encode_parquet(&create_orders(GROUP_ROWS + 10), Compression::SNAPPY);
    let output = rewrite_bytes(Format::Parquet, &input, remove_columns(&["email"])).await.unwrap();
    let list_chunks = |bytes: &[u8]| {
        let footer = decode_footer(bytes);
        let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
        let chunks = chunks.filter(|chunk| chunk.column_descr().name() != "Email").map(|chunk| {
            let (start, length) = chunk.byte_range();
            (bytes[start as usize..][..length as usize].to_vec(), chunk.statistics().cloned())
        });
        chunks.collect_vec()
    };
    assert_eq!(list_chunks(&output), list_chunks(&input));
}

#[tokio::test]
async fn parquet_row_groups_larger_than_the_buffer_are_read_by_column() {
    let (fixture, orders) = (Fixture::new(), create_orders(GROUP_ROWS));
    let (store, object) = fixture.store_file(&encode_orders(Format::Parquet, &orders));
    let stop = CancellationToken::new();
    let rows = decode_object(store, object, &stop, |file| {
        let mut rows = Vec::new();
        visit_rows(&file, read_metadata(&file)?.row_group(0), 1, |row| {
            rows.push(convert_to_json(row));
            Ok(())
        })?;
        Ok(rows)
    });
    assert_eq!(rows.await.unwrap().unwrap(), orders);
}

#[tokio::test]
async fn avro_keeps_schema_attributes_and_codec() {
    let mut expected = create_avro_schema();
    expected["fields"].as_array_mut().unwrap().remove(5);
    for codec in [Codec::Snappy, Codec::Deflate(Default::default())] {
        let input = encode_avro(&create_orders(10), codec);
        let output =
            rewrite_bytes(Format::Avro, &input, remove_columns(&["customer"])).await.unwrap();
        assert!(contains_text(&output, codec.into()) && contains_text(&output, "The order number"));
        let reader = apache_avro::Reader::new(&output[..]).unwrap();
        assert_eq!(json!(reader.writer_schema()), json!(Schema::parse(expected.clone()).unwrap()));
        assert_eq!(reader.map(Result::unwrap).count(), 10);
    }
}

#[cfg(feature = "real-exports")]
#[tokio::test]
async fn rewrites_real_exports() {
    let directory = std::env::var("REAL_EXPORTS").expect("REAL_EXPORTS names a directory");
    for (name, format) in [
        ("alltypes.parquet", Format::Parquet),
        ("ghcnd_states.snappy.parquet", Format::Parquet),
        ("avro1.avro", Format::Avro),
        ("nullavro.avro", Format::Avro),
    ] {
        let input = std::fs::read(format!("{directory}/{name}")).unwrap();
        let mut expected = decode_rows(format, &input);
        let column = expected[0].as_object().unwrap().keys().next().unwrap().clone();
        expected.iter_mut().for_each(|row| drop(row.as_object_mut().unwrap().remove(&column)));
        let output = rewrite_bytes(format, &input, remove_columns(&[&column])).await.unwrap();
        assert_eq!(decode_rows(format, &output), expected, "{name}");

        let mut indexes = 0..;
        let transform = remove_columns(&[&column]).filter_rows(move |_| indexes.next() != Some(0));
        let output = rewrite_bytes(format, &input, transform).await.unwrap();
        assert_eq!(decode_rows(format, &output), expected[1..], "{name}");
        if format == Format::Parquet {
            let [mut source_fields, output_fields] = [&input, &output]
                .map(|bytes| decode_footer(bytes).file_metadata().schema().get_fields().to_vec());
            source_fields.retain(|field| field.name() != column);
            assert_eq!(output_fields, source_fields, "{name}");
        }
    }
}
