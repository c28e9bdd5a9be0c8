//! Where an allowed name may lead. The addresses are only judged, never connected to.

use slimgate_mcp::Guard;

#[test]
fn a_name_leads_only_where_its_kind_belongs() {
    let guard = Guard {
        targets: Vec::new(),
        networks: vec!["10.9.0.0/16".parse().unwrap()],
    };
    for (name, address, is_allowed) in [
        ("api.example.com", "203.0.113.7", true),
        ("api.example.com", "2001:db8::7", true),
        ("api.example.com", "10.9.0.1", true),
        ("api.example.com", "10.8.0.1", false),
        ("api.example.com", "127.0.0.1", false),
        ("api.example.com", "::ffff:127.0.0.1", false),
        ("api.example.com", "64:ff9b::a00:1", false),
        ("api.example.com", "0.0.0.0", false),
        ("api.example.com", "::", false),
        ("api.example.com", "fd12::1", false),
        ("localhost", "::1", true),
        ("billing", "10.8.0.1", true),
        ("billing.shop.svc.cluster.local.", "172.16.0.1", true),
        ("billing", "127.0.0.1", false),
        ("host.internal", "169.254.0.7", false),
        ("host.internal", "fe80::1", false),
    ] {
        let judged = guard.may_resolve(name, address.parse().unwrap());
        assert_eq!(judged, is_allowed, "{name} at {address}");
    }
}
