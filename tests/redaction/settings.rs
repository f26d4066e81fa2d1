//! Mistakes in the settings.

use super::*;

#[tokio::test]
async fn a_mistake_is_named_with_its_setting() {
    for (setting, told) in [
        ("redact = ['secret']", "did you mean `secrets`?"),
        ("redact = true", "upstreams.crm.redact"),
        ("[[upstreams.crm.redact]]\nname = 'a'\npattern = 'a'", "write one list"),
        ("redact_arguments = true", "`redact` names nothing"),
        ("redact = [{ pattern = 'a' }]", "name"),
        ("redact = [{ name = 'email', pattern = 'a' }]", "built-in"),
        ("redact = [{ name = 'A \"b\"', pattern = 'a' }]", "lower-case"),
        ("redact = [{ name = 'a', pattern = 'a' }, { name = 'a', pattern = 'b' }]", "another pattern"),
        ("redact = [{ name = 'a', pattern = '(a' }]", "unclosed group"),
        ("redact = [{ name = 'a', pattern = 'a*' }]", "matches empty text"),
        ("redact = [{ name = 'a', pattern = '(?<=a)b' }]", "look-behind"),
        ("redact = [{ name = 'a', pattern = '[äö]' }]", "(?u)"),
        ("redact = [{ name = 'a', pattern = '(a{999}){999}' }]", "too large"),
    ] {
        let rig = Rig::builder().upstream_url("crm", "http://127.0.0.1:1/mcp").set("upstreams.crm", setting).stopped();
        let output = rig.cli(&["validate"]).await;
        assert!(output.code != 0 && output.stderr.contains(told), "{setting}: {output:#?}");
    }
}
