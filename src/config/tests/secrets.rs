//! Secrets that contain the syntax of placeholders.

use super::*;
use crate::config::rest::Auth;

const SECRETS: [&str; 4] = ["ab${hunter2}cd", "ab${hunter2:x}cd", "ab${hunter2", "ab#{hunter2}"];

fn create_inputs(settings: &str, environment: &[(&str, &str)]) -> Inputs {
    let catalog = format!("rest-catalog: {{uri: 'https://h', {settings}}}");
    let file = BASE.replace("hive-metastore-uris: thrift://h", &catalog);
    Inputs { environment: owned(environment), ..inputs(&[&file]) }
}

fn read_rest_settings(inputs: &Inputs) -> rest::RestSettings {
    let ReplicaCatalog::Rest(settings) = config(inputs).replica else {
        panic!("not a REST catalog")
    };
    Clone::clone(&settings)
}

#[test]
fn secrets_from_the_environment_are_literal() {
    for secret in SECRETS {
        let cases = [
            ("auth: bearer, token: '${MY_TOKEN}'", "MY_TOKEN"),
            ("auth: bearer, token: '${LOGIN}'", "LOGIN"),
            ("auth: bearer", "REPLICA_CATALOG_REST_CATALOG_TOKEN"),
        ];
        for (settings, variable) in cases {
            let auth = read_rest_settings(&create_inputs(settings, &[(variable, secret)])).auth;
            assert!(
                matches!(auth, Auth::Bearer(token) if token.0 == secret),
                "{variable} {secret}"
            );
        }
        let inputs = create_inputs("headers: {x-key: '${LOGIN}'}", &[("LOGIN", secret)]);
        assert_eq!(read_rest_settings(&inputs).headers["x-key"].0, secret);
    }
}

#[test]
fn placeholder_errors_do_not_quote_a_secret() {
    let cases = [
        "auth: bearer, token: 'ab${hunter2}cd'",
        "auth: oauth2, client-id: me, client-secret: 'ab${hunter2}cd'",
        "headers: {x-key: 'ab${hunter2}cd'}",
    ];
    for settings in cases {
        let message = problems(&create_inputs(settings, &[]));
        assert!(message.contains("is a secret") && !message.contains("hunter2"), "{message}");
    }
}
