//! Connection strings as other drivers and tools write them.

use bson::doc;
use test_support::{Outcome, shared};

use crate::fixture::*;

fn check_with_options(shop: &mut Shop, login: &str, options: &str) -> Outcome {
    let uri = format!("mongodb://{login}{}/?{options}", shared::mongodb().host());
    shop.config["database_config"]["connection_string"] = uri.into();
    shop.check()
}

fn create_shop_with_user() -> Shop {
    let shop = Shop::new();
    shop.insert("c", numbered(0..1));
    shop.run(doc! {"createUser": "reader", "pwd": "secret", "roles": ["read"]});
    shop
}

#[test]
fn the_options_of_other_drivers_and_tools_connect_without_a_warning() {
    let mut shop = create_shop_with_user();
    for options in [
        "authMechanism=DEFAULT",
        "timeoutMS=5000&uuidRepresentation=standard&maxPoolSize=0&waitQueueTimeoutMS=1",
        "retryWrites=true&loadBalanced=false&3t.uriVersion=3&3t.connection.name=prod&3t.alwaysShowAuthDB=true",
        "ssl=False&maxPoolSize=None&retrywrites=false&replicaSet=&compressors=disabled&appName=@account@&",
        "ssl=false&tls=false&amp;tlsDisableCertificateRevocationCheck=true&w=majority",
    ] {
        let options = format!("authSource={}&{options}", shop.name);
        let outcome = check_with_options(&mut shop, "reader:secret@", &options);
        assert_eq!((check_failure(&outcome), outcome.logs()), (None, String::new()), "{options}");
    }
    let with_semicolons = format!("w=1;authSource={}", shop.name);
    assert_eq!(check_failure(&check_with_options(&mut shop, "reader:secret@", &with_semicolons)), None);
}

#[test]
fn an_unknown_option_is_named_in_a_warning_and_one_about_security_is_refused() {
    let mut shop = create_shop_with_user();
    let outcome = check_with_options(&mut shop, "", "useUnifiedTopology=true");
    assert_eq!(check_failure(&outcome), None);
    assert_mentions(&outcome.logs(), "`useUnifiedTopology`");
    for (options, name) in [
        ("tlsCRLFile=/revoked.pem", "`tlsCRLFile`"),
        ("tlsDisableCertificateRevocationCheck=false", "`tlsDisableCertificateRevocationCheck`"),
        ("3t.ssh=true", "`3t.ssh`"),
        ("ssl=true&tls=false", "`tls`"),
        ("connectTimeoutMS=soon", "connecttimeoutms"),
    ] {
        assert_mentions(&check_failure(&check_with_options(&mut shop, "", options)).unwrap(), name);
    }
}

#[test]
fn auth_options_apply_to_a_username_that_is_given_separately() {
    let mut shop = create_shop_with_user();
    shop.config["database_config"]["username"] = "reader".into();
    shop.config["database_config"]["password"] = "secret".into();
    for mechanism in ["", "&authMechanism=SCRAM-SHA-256"] {
        let options = format!("authSource={}{mechanism}", shop.name);
        assert_eq!(check_failure(&check_with_options(&mut shop, "", &options)), None);
    }
}

#[test]
fn a_refused_log_in_says_how_to_write_a_space_in_a_password() {
    let mut shop = create_shop_with_user();
    shop.run(doc! {"updateUser": "reader", "pwd": "a b"});
    let options = format!("authSource={}", shop.name);
    assert_mentions(&check_failure(&check_with_options(&mut shop, "reader:a+b@", &options)).unwrap(), "%20");
    assert_eq!(check_failure(&check_with_options(&mut shop, "reader:a%20b@", &options)), None);
}
