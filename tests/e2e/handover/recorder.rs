//! An S3 endpoint that shows what is sent to it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// Just enough of S3 for a first run. It keeps the head of each PUT.
pub struct Recorder {
    pub url: String,
    objects: Objects,
}

type Objects = Arc<Mutex<HashMap<String, (String, Vec<u8>)>>>;

impl Recorder {
    pub fn start() -> Self {
        let (listener, objects) = (TcpListener::bind("127.0.0.1:0").unwrap(), Objects::default());
        let recorder = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            objects: objects.clone(),
        };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| serve(&stream, &objects))
        });
        recorder
    }

    pub fn writes(&self) -> Vec<String> {
        self.objects.lock().unwrap().values().map(|(head, _)| head.clone()).collect()
    }
}

fn serve(mut stream: &TcpStream, objects: &Objects) {
    let mut reader = BufReader::new(stream);
    let lines: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some([method, target]) =
        lines.first().and_then(|line| line.split(' ').collect::<Vec<_>>().first_chunk().copied())
    else {
        return;
    };
    let length = lines
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "))
        .map_or(0, |text| text.parse().unwrap());
    let mut body = vec![0; length];
    reader.read_exact(&mut body).unwrap();
    let (key, mut objects) = (target.split('?').next().unwrap(), objects.lock().unwrap());
    let (status, reply) = match (method, objects.get(key)) {
        ("PUT", _) => (
            200,
            objects
                .insert(key.into(), (lines.join("\n"), body))
                .map(|_| Vec::new())
                .unwrap_or_default(),
        ),
        ("POST", _) => (200, b"<DeleteResult/>".to_vec()),
        _ if target.contains("list-type") => (200, b"<ListBucketResult/>".to_vec()),
        (_, Some((_, body))) => (200, body.clone()),
        _ => (404, b"<Error><Code>NoSuchKey</Code></Error>".to_vec()),
    };
    let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT");
    let head = format!(
        "HTTP/1.1 {status} X\r\ndate: {date}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n",
        reply.len()
    );
    stream.write_all(&[head.as_bytes(), &reply].concat()).unwrap();
}
