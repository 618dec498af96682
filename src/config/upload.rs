//! Reads the `copier-options` that concern S3.

use anyhow::{Context, Result, ensure};
use bytesize::{ByteSize, GIB, MIB};
use url::Url;

use super::model::UploadOptions;
use super::section::Section;
use super::value;

const ENCRYPTION: &str = "s3-server-side-encryption";
const KMS_KEY: &str = "s3-kms-key-id";

/// The archive classes are left out, since nothing can query their objects.
const STORAGE_CLASSES: &[&str] = &[
    "STANDARD",
    "STANDARD_IA",
    "ONEZONE_IA",
    "INTELLIGENT_TIERING",
    "GLACIER_IR",
    "REDUCED_REDUNDANCY",
    "EXPRESS_ONEZONE",
];

const CANNED_ACLS: &[&str] = &[
    "private",
    "public-read",
    "public-read-write",
    "authenticated-read",
    "aws-exec-read",
    "bucket-owner-read",
    "bucket-owner-full-control",
];

/// The options under `owner`, with those of `inherited` for the keys that it lacks.
pub fn read(owner: &Section, inherited: &UploadOptions) -> UploadOptions {
    let section = owner.child("copier-options");
    let inherited = inherited.clone();
    let encrypt = section.get(ENCRYPTION, value::boolean);
    let kms_key_id = section.get(KMS_KEY, value::text).or(inherited.kms_key_id);
    if encrypt == Some(false) && kms_key_id.is_some() {
        section.refuse(
            ENCRYPTION,
            format!("is false, but `{KMS_KEY}` asks for encryption; remove one"),
        );
    }
    let maps = section.get("max-maps", value::count_up_to(1_000_000)).or(inherited.maps);
    let among = |key, names| section.get(key, |text| value::name_among(text, names));
    UploadOptions {
        region: section.get("region", region).or(inherited.region),
        endpoint: section.get("s3-endpoint-uri", endpoint).or(inherited.endpoint),
        assume_role: section.get("assume-role", role).or(inherited.assume_role),
        bandwidth: section.get("bandwidth", bandwidth).or(inherited.bandwidth),
        map_bandwidth: section
            .get("task-bandwidth", value::count_up_to(1_000_000))
            .or(inherited.map_bandwidth),
        maps,
        encrypt: encrypt.unwrap_or(inherited.encrypt),
        kms_key_id,
        storage_class: among("storage-class", STORAGE_CLASSES).or(inherited.storage_class),
        canned_acl: among("canned-acl", CANNED_ACLS).or(inherited.canned_acl),
        multipart_threshold: section
            .get("multipart-upload-threshold", part_size)
            .or(inherited.multipart_threshold),
        multipart_chunk_size: section
            .get("multipart-upload-chunk-size", part_size)
            .or(inherited.multipart_chunk_size),
    }
}

/// For an entry whose location is not in S3.
pub fn refuse_s3_keys(entry: &Section, options: &UploadOptions) {
    let section = entry.child("copier-options");
    let keys = [
        (ENCRYPTION, options.encrypt),
        (KMS_KEY, options.kms_key_id.is_some()),
        ("canned-acl", options.canned_acl.is_some()),
        ("assume-role", options.assume_role.is_some()),
        ("storage-class", options.storage_class.is_some()),
        ("s3-endpoint-uri", options.endpoint.is_some()),
        ("region", options.region.is_some()),
    ];
    for (key, _) in keys.into_iter().filter(|(_, is_set)| *is_set) {
        section.refuse(key, "applies only to S3, and this table's location is elsewhere; set it on the bucket itself, and keep the key in the entries of S3 tables only");
    }
}

pub fn region(text: &str) -> Result<String> {
    let region = text.to_ascii_lowercase().replace('_', "-");
    ensure!(
        region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "`{text}` is not a region; write it like `us-west-2`"
    );
    Ok(region)
}

fn endpoint(text: &str) -> Result<String> {
    ensure!(
        Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
            && !text.contains('@'),
        "not an endpoint; write https://HOST or https://HOST:PORT, without credentials"
    );
    Ok(text.to_owned())
}

pub fn role(text: &str) -> Result<String> {
    ensure!(text.starts_with("arn:"), "not a role's ARN; write arn:aws:iam::ACCOUNT:role/NAME");
    Ok(text.to_owned())
}

fn bandwidth(text: &str) -> Result<u64> {
    let bytes = text.trim_end_matches("/s").parse::<ByteSize>().ok().map(|size| size.as_u64());
    // Bits and bytes differ only in case, and the library reads both as bytes.
    bytes.filter(|bytes| *bytes >= MIB / 4 && !text.contains('b')).with_context(|| {
        format!(
            "`{text}` is not a number of bytes a second, of at least 256KiB; write it like `50MB`"
        )
    })
}

fn part_size(text: &str) -> Result<u64> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| (5 * MIB..=5 * GIB).contains(bytes)).with_context(|| {
        format!(
            "`{text}` is not a size from 5 MiB to 5 GiB (a bare number counts bytes); \
             write it like `16MiB`"
        )
    })
}
