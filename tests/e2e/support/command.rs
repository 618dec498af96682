//! A bqferry process, and what it left.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// Killed when it is dropped.
pub struct Running {
    child: Child,
    outputs: [File; 2],
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [stdout, stderr] = outputs.each_ref().map(|file| file.try_clone().unwrap());
        Self {
            child: command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap(),
            outputs,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `name` is `KILL`, `INT` or `TERM`.
    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn wait(mut self) -> Outcome {
        let code = self.child.wait().unwrap().code();
        let [stdout, stderr] = self.outputs.each_mut().map(|file| {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
            text
        });
        Outcome { code, json: serde_json::from_str(&stdout).unwrap_or_default(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Debug)]
#[must_use = "check it with `succeeds` or `fails_with`"]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// Null unless standard output is JSON.
    pub json: Value,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Gives the report of the first table.
    #[track_caller]
    pub fn succeeds(&self) -> Value {
        assert_eq!(self.code, Some(0), "\n{}\n{}", self.stdout, self.stderr);
        self.json["tables"][0].clone()
    }

    /// Everything failed, with each of `words` in a message.
    #[track_caller]
    pub fn fails_with(&self, words: &[&str]) {
        let messages = format!("{}\n{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(255), "\n{messages}");
        for word in words {
            assert!(messages.contains(word), "no `{word}` in\n{messages}");
        }
    }
}
