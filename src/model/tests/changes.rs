//! What the model makes of annotations that go bad, and of calls that grow old.

use std::sync::Arc;
use std::time::Duration;

use slimgate_model::{AuthChoice, Declared, Load, Visibility};
use tokio::time::advance;

const RULE: &str = r#"{"Issuer":"https://id.test","Audience":"shop"}"#;

#[test]
fn a_bad_annotation_keeps_its_last_good_value_while_the_others_apply() {
    let mut declared = Declared::default();
    let (good, error) = declared.read([("SlimFaas/ReplicasMin", "2"), ("SlimGate/Auth", RULE)]);
    assert_eq!(error, None);
    for _ in 0..2 {
        let (spec, error) = declared.read([
            ("SlimFaas/ReplicasMin", "two"),
            ("SlimGate/Auht", RULE),
            ("SlimFaas/ReplicasAtStart", "3"),
        ]);
        assert_eq!((spec.replicas_min, spec.replicas_at_start), (2, 3));
        assert_eq!(
            (&spec.auth, spec.visibility),
            (&good.auth, Visibility::Public)
        );
        let error = error.unwrap();
        assert!(
            error.contains("\"two\"") && error.contains("SlimGate/Auth"),
            "{error}"
        );
    }
    assert_eq!(declared.read([]), (Default::default(), None));
}

#[test]
fn a_maximum_is_not_taken_for_a_slip_of_the_minimum() {
    let (_, error) = Declared::default().read([("SlimFaas/ReplicasMax", "5")]);
    let error = error.unwrap();
    assert!(error.contains("ReplicaMax, inside"), "{error}");
}

#[test]
fn thousands_of_bad_annotations_give_a_short_error() {
    let names = Vec::from_iter((0..2000).map(|number| format!("slimgate/{number}")));
    let (spec, error) = Declared::default().read(names.iter().map(|name| (&**name, "")));
    let error = error.unwrap();
    assert!(error.len() < 16 << 10 && error.ends_with("; and 1980 more"));
    assert_eq!(spec.visibility, Visibility::Private);
}

#[test]
fn no_mistake_opens_a_function() {
    let open_path = ("SlimFaas/PathsStartWithVisibility", "Public:/docs");
    for mistake in [
        ("SlimFaas/DefaultVisibility", "Privat"),
        ("SlimFaas/DefaultVisibilty", "Private"),
        ("SlimFaas/PathsStartWithVisibility", "Private:/a/*"),
        ("SlimGate/Auth", "{"),
        ("SlimGate/Authentication", RULE),
        ("SlimGate/RateLimit", "few"),
        ("SlimGate/McpTools", "!delete all"),
    ] {
        let is_closed = |declared: &mut Declared| {
            let (spec, _) = declared.read([open_path, mistake]);
            let has_rule = matches!(&spec.auth, AuthChoice::Rule(it) if it.audiences.is_empty());
            assert_eq!(has_rule, mistake.0 == "SlimGate/Auth");
            spec.visibility_of("/docs") == Visibility::Private
        };
        let mut declared = Declared::default();
        assert!(
            is_closed(&mut declared) && is_closed(&mut declared),
            "{mistake:?}"
        );
        declared.read([open_path]);
        assert!(is_closed(&mut declared), "{mistake:?}");
    }
    assert!(
        !Declared::default()
            .read([("SlimFaas/DefaultTrust", "No")])
            .0
            .trusted
    );
}

#[test]
fn a_bad_limit_closes_a_function_unless_an_earlier_one_stands_in() {
    for (earlier, expected) in [("!delete", Visibility::Public), ("", Visibility::Private)] {
        let mut declared = Declared::default();
        let (good, _) = declared.read([("SlimGate/McpTools", earlier)]);
        let (spec, _) = declared.read([("SlimGate/McpTools", "!delete all")]);
        assert_eq!(spec.tool_rules, good.tool_rules);
        assert_eq!(spec.visibility, expected, "{earlier:?}");
    }
}

#[test]
fn subscriptions_that_cannot_be_read_stay_and_are_private() {
    let mut declared = Declared::default();
    declared.read([("SlimFaas/SubscribeEvents", "Public:news")]);
    let (spec, _) = declared.read([("SlimFaas/SubscribeEvents", "Privat:news")]);
    assert_eq!(spec.subscriptions[0].visibility, Some(Visibility::Private));
}

#[tokio::test(start_paused = true)]
async fn one_old_call_shows_among_a_stream_of_young_ones() {
    let load = Arc::new(Load::new(|| ()));
    let (mut old, mut young) = (Some(load.begin_errand()), Vec::new());
    for second in 0..20 {
        young.insert(0, load.begin_call(1));
        young.truncate(3);
        old.take_if(|_| second == 10);
        assert_eq!(load.has_old_call(), (4..10).contains(&second), "{second}");
        advance(Duration::from_secs(1)).await;
    }
    advance(Duration::from_secs(4)).await;
    assert!(load.has_old_call());
    young.clear();
    assert!(!load.has_old_call());
    assert_eq!(load.buckets().sum::<u64>(), 20);
}
