//! Fills in `${key}` and `${key:default}` from other keys and from the environment.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::document::Setting;
use super::path::{KeyPath, check_key_size, relax};
use super::report::Origin;
use super::settings::Settings;

/// Placeholders that each name several others grow exponentially.
const MAX_PLACEHOLDERS: usize = 200;
/// What placeholders may add to one value, and to all values together.
const MAX_GROWTH_BYTES: usize = 1 << 20;
const MAX_TOTAL_GROWTH_BYTES: usize = 64 << 20;

const SECRET_WORDS: [&str; 10] = [
    "password",
    "passwd",
    "secret",
    "token",
    "accesskey",
    "privatekey",
    "apikey",
    "passphrase",
    "headers",
    "configurationproperties",
];

#[derive(Default)]
pub struct Filled {
    pub text: String,
    /// Part of it came from a key or variable whose name suggests a secret.
    pub secret: bool,
}

/// Whether the name of a key or of a variable suggests a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = relax(name).replace('.', "");
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// The names that the placeholders in `text` refer to.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|after| after.split([':', '}']).next())
}

/// The environment variable that stands for a key.
pub fn variable_name(key: &str) -> String {
    key.replace(['.', '-'], "_").to_ascii_uppercase()
}

/// Fills `text`, the value of `setting`. A secret from the environment is taken literally.
pub fn fill(
    setting: &Setting,
    text: &str,
    settings: &Settings,
    environment: &BTreeMap<String, String>,
) -> Result<Filled> {
    let is_secret_key = is_secret_name(&setting.path.id());
    if is_secret_key && matches!(setting.origin, Origin::Environment(_)) {
        return Ok(Filled { text: text.to_owned(), secret: true });
    }
    let mut filler = Filler {
        settings,
        environment,
        trail: Vec::new(),
        count: 0,
        written_bytes: text.len(),
        is_secret_key,
        filled: Filled::default(),
    };
    match filler.append(text) {
        Ok(()) => Ok(filler.filled),
        Err(_) if is_secret_key => bail!(
            "a placeholder cannot be filled, and is not shown since the value is a secret; check \
             that its variable is set. If the secret itself contains `${{`, put it in an \
             environment variable and write `${{NAME}}`"
        ),
        Err(_) if filler.filled.secret => {
            bail!(
                "a placeholder cannot be filled, and is not shown since a secret is involved; check each"
            )
        }
        Err(error) => Err(error),
    }
}

struct Filler<'a> {
    settings: &'a Settings,
    environment: &'a BTreeMap<String, String>,
    /// The placeholders being filled, outermost first.
    trail: Vec<&'a str>,
    count: usize,
    /// The length of the value as written.
    written_bytes: usize,
    /// The key being filled holds a secret.
    is_secret_key: bool,
    filled: Filled,
}

impl<'a> Filler<'a> {
    fn append(&mut self, mut text: &'a str) -> Result<()> {
        while let Some((before, after)) = text.split_once("${") {
            self.push(before)?;
            let end = closing_brace(after).context("a `${` is never closed; add the `}`")?;
            self.substitute(&after[..end])?;
            text = &after[end + 1..];
        }
        self.push(text)
    }

    fn push(&mut self, text: &str) -> Result<()> {
        self.filled.text.push_str(text);
        ensure!(
            self.filled.text.len() <= self.written_bytes + MAX_GROWTH_BYTES,
            "placeholders add more than 1 MiB to the value; shorten them"
        );
        ensure!(
            self.settings.substituted_bytes.get() <= MAX_TOTAL_GROWTH_BYTES || self.count == 0,
            "placeholders add more than 64 MiB to the configuration; shorten them"
        );
        Ok(())
    }

    fn substitute(&mut self, placeholder: &'a str) -> Result<()> {
        self.count += 1;
        ensure!(
            self.count <= MAX_PLACEHOLDERS,
            "more than {MAX_PLACEHOLDERS} placeholders make up the value; use fewer"
        );
        let (name, default) = match placeholder.split_once(':') {
            Some((name, default)) => (name, Some(default)),
            None => (placeholder, None),
        };
        check_key_size(name)?;
        ensure!(!name.contains("${"), "a placeholder's name cannot hold another; write it out");
        ensure!(
            !self.trail.contains(&name),
            "placeholders refer to one another ({} -> {name}); give one a value",
            self.trail.join(" -> ")
        );
        let Some((value, is_from_environment)) = self.look_up(name) else {
            return self.append(default.with_context(|| {
                format!(
                    "`${{{name}}}` is neither a key nor an environment variable; \
                     set it, or write `${{{name}:DEFAULT}}`"
                )
            })?);
        };
        self.settings.substituted_bytes.update(|total| total + value.len());
        self.filled.secret |= is_secret_name(name);
        let is_secret =
            self.is_secret_key || self.trail.iter().chain([&name]).any(|name| is_secret_name(name));
        if is_secret && is_from_environment {
            return self.push(value);
        }
        self.trail.push(name);
        self.append(value)?;
        self.trail.pop();
        Ok(())
    }

    /// Returns the value, and whether it is from the environment. A variable beats a file only under
    /// its exact name, so `USER` leaves `${user}` alone.
    fn look_up(&self, name: &str) -> Option<(&'a str, bool)> {
        let variable = |name: &str| Some((self.environment.get(name)?.as_str(), true));
        let get_value = |setting: &'a Setting| {
            Some((setting.text()?, matches!(setting.origin, Origin::Environment(_))))
        };
        let setting = self.settings.get(&KeyPath::root().follow(name).id());
        let typed = setting.filter(|setting| setting.origin == Origin::CommandLine);
        typed
            .and_then(get_value)
            .or_else(|| variable(name))
            .or_else(|| get_value(setting?))
            .or_else(|| variable(&variable_name(name)))
            .or_else(|| variable("HOME").filter(|_| name == "user.home"))
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 1;
    text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })
}
