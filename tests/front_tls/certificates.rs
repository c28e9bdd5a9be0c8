//! Which certificate a caller gets, the forms that its files may have, and their replacement.

use std::fs;
use std::os::unix::fs::symlink;

use rcgen::{CertificateParams, date_time_ymd};
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::{HOST, Issued, handshake, speak, start};
use crate::real_clients::{curl, output, program};
use crate::support::{Client, Gateway, RawUpstream, eventually, run};
use crate::tls::Authority;

const CERTIFICATE: &str = "SlimGate__Tls__Certificate";
const KEY: &str = "SlimGate__Tls__Key";

async fn shown(authority: &Authority, secure: Client, name: &str) -> CertificateDer<'static> {
    let stream = handshake(&authority.connector("h2"), secure, name).await;
    stream.get_ref().1.peer_certificates().unwrap()[0].clone()
}

fn expiring_in(year: i32, authority: &Authority, name: &str) -> Issued {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.not_after = date_time_ymd(year, 1, 1);
    authority.sign(&params)
}

#[tokio::test]
async fn the_name_that_a_caller_asks_for_picks_the_certificate() {
    let authority = Authority::new();
    let all = [
        authority.issue(&["127.0.0.1", "first.test"]),
        authority.issue(&["*.shop.test"]),
        expiring_in(2001, &authority, "api.shop.test"),
        authority.issue(&["other.test", "API.shop.test"]),
        authority.issue(&["*.a.shop.test", "shop.test"]),
    ];
    let mut setup = authority.secure(Gateway::with([])).setting(CERTIFICATE, "");
    for (index, issued) in all.iter().enumerate() {
        setup = (setup.file(&format!("{index}.pem"), issued.combined()))
            .setting(&format!("{CERTIFICATE}__{index}"), format!("{index}.pem"));
    }
    let (mut gateway, secure) = start(setup).await;
    for (name, index) in [
        // An address is not sent as a name.
        ("127.0.0.1", 0),
        ("www.shop.test", 1),
        ("api.shop.test", 3),
        ("OTHER.test", 3),
        ("b.a.shop.test", 4),
        ("shop.test", 4),
    ] {
        assert!(
            shown(&authority, secure, name).await == all[index].der,
            "{name}"
        );
    }
    gateway.process.line("has expired").await;
}

#[tokio::test]
async fn files_are_read_as_people_save_them() {
    let authority = Authority::new();
    let [a, b] = ["a.test", "b.test"].map(|name| authority.issue(&[name]));
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let chain = windows(&a.certificate) + &windows(&authority.0.pem());
    let key_first = format!(
        "Bag Attributes\n{}\nsubject=b\n{}",
        b.key,
        b.certificate.trim()
    );
    let setup = (authority.secure(Gateway::with([])))
        .file("a.crt", chain)
        .file("a.key", windows(&a.key))
        .file("b.pem", key_first)
        .setting(CERTIFICATE, "a.crt, b.pem")
        .setting(KEY, "a.key, b.pem");
    let (_gateway, secure) = start(setup).await;
    let stream = handshake(&authority.connector("h2"), secure, "a.test").await;
    assert_eq!(stream.get_ref().1.peer_certificates().unwrap().len(), 2);
    assert!(shown(&authority, secure, "b.test").await == b.der);
}

#[tokio::test]
async fn a_node_does_not_start_with_files_that_cannot_work() {
    let authority = Authority::new();
    let [good, other] = [(); 2].map(|()| authority.issue(&[HOST]));
    let locked = good.key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    let secret = good.key.lines().nth(1).unwrap();
    for (certificate, key, cause) in [
        ("absent", "key", "absent for TLS: No such file"),
        ("key", "key", "holds no PEM certificate"),
        ("half", "key", "cut short"),
        ("crt", "", "no whole PEM private key"),
        ("crt", "other", "does not go with the key"),
        ("crt", "locked", "has a passphrase"),
        ("crt,crt", "key", "a key for each"),
        ("", "key", "Certificate is not set"),
        ("crt", &good.key, "not its content"),
    ] {
        let mut setup = Gateway::with([])
            .file("crt", &good.certificate)
            .file("half", &good.certificate[..200])
            .file("key", &good.key)
            .file("other", &other.key)
            .file("locked", &locked)
            .setting(CERTIFICATE, certificate)
            .setting(KEY, key);
        let finished = run(setup.command()).await;
        finished.ended(2, cause);
        assert!(!finished.stderr.contains(secret));
    }
}

#[tokio::test]
async fn new_files_are_taken_up_and_bad_ones_are_not_while_a_stream_goes_on() {
    let (authority, app) = (Authority::new(), RawUpstream::new());
    let [first, second, third] = [2101, 2102, 2103].map(|it| expiring_in(it, &authority, HOST));
    // As Kubernetes mounts a secret: the files lead through one link, which it swaps.
    let mount = tempfile::tempdir().unwrap();
    let path = |name: &str| mount.path().join(name);
    let publish = |folder: &str, issued: &Issued| {
        fs::create_dir(path(folder)).unwrap();
        fs::write(path(folder).join("tls.crt"), &issued.certificate).unwrap();
        fs::write(path(folder).join("tls.key"), &issued.key).unwrap();
        symlink(folder, path("..next")).unwrap();
        fs::rename(path("..next"), path("..data")).unwrap();
    };
    publish("..1", &first);
    for name in ["tls.crt", "tls.key"] {
        symlink(format!("..data/{name}"), path(name)).unwrap();
    }
    let setup = (authority.secure(Gateway::before(app.url())))
        .setting(CERTIFICATE, path("tls.crt"))
        .setting(KEY, path("tls.key"));
    let (mut gateway, secure) = start(setup).await;
    let expiry = "slimgate_tls_certificate_expiry_timestamp_seconds";
    assert_eq!(gateway.metric(expiry, &[]).await, 4_133_980_800.0);
    let mut connection = speak(handshake(&authority.connector("h2"), secure, HOST).await).await;
    let (stream, mut function) = tokio::join!(
        connection.open(secure.http2().get("/function/app")),
        async {
            let mut function = app.called().await;
            function.begin_chunks().await;
            function
        }
    );
    let shows = async |issued: &Issued| shown(&authority, secure, HOST).await == issued.der;

    publish("..2", &second);
    eventually("the second is shown", async || shows(&second).await).await;
    assert_eq!(gateway.metric(expiry, &[]).await, 4_165_516_800.0);

    for (text, cause) in [
        (&third.certificate[..300], "cut short"),
        (&third.certificate, "does not go with the key"),
    ] {
        fs::write(path("tls.crt"), text).unwrap();
        eventually(cause, async || {
            assert!(shows(&second).await);
            gateway.process.stderr().contains(cause)
        })
        .await;
    }
    let failing = "slimgate_tls_certificate_reload_failing";
    assert_eq!(gateway.metric(failing, &[]).await, 1.0);

    // Scrapes alone notice a change too.
    fs::write(path("tls.key"), &third.key).unwrap();
    eventually("the pair is whole", async || {
        gateway.metric(failing, &[]).await == 0.0
    })
    .await;
    eventually("the third is shown", async || shows(&third).await).await;

    function.chunk("unbroken").await;
    function.chunk("").await;
    assert_eq!(stream.finish().await.text(), "unbroken");
    assert!(gateway.process.is_running());
}

#[tokio::test]
#[ignore = "needs openssl and curl"]
async fn every_kind_of_key_that_openssl_writes_is_taken() {
    let folder = tempfile::tempdir().unwrap();
    let openssl = async |words: String| {
        let mut openssl = program("openssl");
        output(openssl.current_dir(folder.path()).args(words.split(' '))).await
    };
    let kinds = [
        (
            "pkcs1",
            "genrsa -traditional -out KEY 2048",
            "BEGIN RSA PRIVATE",
        ),
        ("pkcs8", "genpkey -algorithm RSA -out KEY", "BEGIN PRIVATE"),
        (
            "sec1",
            "ecparam -genkey -name prime256v1 -out KEY",
            "BEGIN EC PRIVATE",
        ),
        (
            "p384",
            "ecparam -genkey -name secp384r1 -out KEY",
            "BEGIN EC PARAM",
        ),
        (
            "ed25519",
            "genpkey -algorithm ed25519 -out KEY",
            "BEGIN PRIVATE",
        ),
    ];
    let mut setup = Gateway::with([]).setting("SlimGate__Tls__Port", "0");
    for (index, (name, make, label)) in kinds.into_iter().enumerate() {
        openssl(make.replace("KEY", &format!("{name}.key"))).await;
        let names = format!("-subj /CN={name} -addext subjectAltName=DNS:{name}.test");
        openssl(format!("req -x509 -key {name}.key -out {name}.crt {names}")).await;
        let [certificate, key] =
            ["crt", "key"].map(|it| folder.path().join(format!("{name}.{it}")));
        assert!(fs::read_to_string(&key).unwrap().contains(label), "{name}");
        setup = (setup.setting(&format!("{CERTIFICATE}__{index}"), certificate))
            .setting(&format!("{KEY}__{index}"), key);
    }
    let (_gateway, secure) = start(setup).await;
    let port = secure.address.port();
    for (name, ..) in kinds {
        let mut curl = curl();
        curl.current_dir(folder.path())
            .args(["--cacert", &format!("{name}.crt")])
            .args(["--resolve", &format!("{name}.test:{port}:127.0.0.1")])
            .arg(format!("https://{name}.test:{port}/health"));
        assert_eq!(output(&mut curl).await, "OK");
    }
}
