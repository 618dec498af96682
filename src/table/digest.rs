//! Short stable digests. They are stored in replicas, so the recipe must not change.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// The first 128 bits of the SHA-256 of `value`'s JSON, in hexadecimal.
pub fn digest(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("digested values have string keys");
    Sha256::digest(json)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_recipe_is_fixed() {
        // printf '["a",1]' | sha256sum
        assert_eq!(super::digest(&("a", 1)), "135f17a475a61afdeeaf3759ad2e45ad");
    }
}
