//! Who asked for a lock, written so that another process can sometimes prove the asker dead.

use std::fs;
use std::io::ErrorKind;
use std::sync::LazyLock;

use itertools::Itertools;

use crate::table::digest::digest;

/// The same for processes that see each other in `/proc`. `None` where that cannot be told.
static MACHINE: LazyLock<Option<String>> = LazyLock::new(|| {
    // A `/proc` that was mounted in another pid namespace shows other processes.
    let own_entry = fs::read_link("/proc/self").ok()?;
    (own_entry.to_str()? == std::process::id().to_string()).then_some(())?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    // `hidepid` hides other users' processes, and machines cloned while running share a boot id.
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let user = status.lines().filter(|line| line.starts_with("Uid:") || line.starts_with("Gid:"));
    let (user, host) = (user.collect::<String>(), gethostname::gethostname());
    Some(digest(&format!("{boot} {} {user} {}", namespace.display(), host.display())))
});

/// Unique to one request for a lock. The metastore keeps 128 characters.
pub fn describe_request() -> String {
    let machine = MACHINE.as_deref().unwrap_or("unknown");
    format!("bqferry {} {machine} {:x}", std::process::id(), fastrand::u64(..))
}

/// False unless it is certain.
pub fn has_ended(description: &str) -> bool {
    let Some(("bqferry", pid, machine, _request)) = description.split(' ').collect_tuple() else {
        return false;
    };
    MACHINE.as_deref() == Some(machine) && pid.parse().is_ok_and(process_has_ended)
}

fn process_has_ended(pid: u32) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/status")) {
        Ok(status) => status.lines().any(|line| line.starts_with("State:\tZ")),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_an_ended_process_of_this_machine_is_known_to_be_dead() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let (ended, machine) = (child.id(), MACHINE.as_deref().unwrap());
        let cases = [
            (format!("bqferry {ended} {machine} 1"), true),
            (format!("bqferry {ended} elsewhere 1"), false),
            (format!("bqferry {ended} unknown 1"), false),
            (describe_request(), false),
            ("Unknown".to_owned(), false),
        ];
        for (description, expected) in cases {
            assert_eq!(has_ended(&description), expected, "{description}");
        }
        assert!(describe_request().len() <= 128);
    }
}
