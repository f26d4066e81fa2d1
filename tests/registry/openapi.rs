//! The OpenAPI document against the routes.

use std::{collections::BTreeSet, path::Path};

use super::*;

/// axum cannot list its routes, so they are read where they are declared.
fn declared_paths() -> BTreeSet<String> {
    let files = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../admin/src/api")).unwrap();
    let source: String = files.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok()).collect();
    source.split(".route(").skip(1).map(|route| route.split('"').nth(1).unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_document_has_every_route_and_describes_its_answer() {
    let (_crm, setup) = crate::admin_api::crm();
    let rig = setup.start().await;
    let fault = rig.add_fault(json!({"kind": "corrupt"})).await;
    let row = rig.audit_row("kind=admin").await;
    let document = read(&rig, "openapi.json").await;
    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.keys().cloned().collect::<BTreeSet<_>>(), declared_paths());
    for reference in document.to_string().split(r##""$ref":"#"##).skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{reference:.50}");
    }
    for (template, operations) in paths {
        let id = match template.split('/').nth(3) {
            Some("audit") => row["id"].as_str().unwrap(),
            Some("faults") => fault["id"].as_str().unwrap(),
            Some("keys") => "reader",
            Some("grants") => "read-all",
            _ => "crm",
        };
        let path = template.replace("{id}", id).replace("{name}", id).replace("{subject}", id);
        // A method that no route takes makes the router say which it does.
        let refusal = rig.admin("TRACE", &path).await;
        let allowed = refusal.expect_status(405).header("allow").unwrap().to_lowercase();
        let allowed: BTreeSet<_> = allowed.split(',').map(str::trim).filter(|method| *method != "head").collect();
        assert_eq!(operations.as_object().unwrap().keys().map(String::as_str).collect::<BTreeSet<_>>(), allowed);

        let method = if template.ends_with("/test") { "post" } else { "get" };
        if let Some(reference) =
            operations[method]["responses"]["200"]["content"]["application/json"]["schema"].get("$ref")
            // Nobody signs in here: the tests of people hold that answer to its schema.
            && !template.ends_with("{subject}")
            // No call waits here: the tests of approvals do the same for that one.
            && template != "/api/v1/approvals/{id}"
        {
            let schema = document.pointer(&reference.as_str().unwrap()[1..]).unwrap();
            let answer = rig.admin(&method.to_uppercase(), &path).await.expect_status(200).json();
            for member in answer.as_object().unwrap().keys() {
                assert!(schema["properties"].get(member).is_some(), "{template} also gives `{member}`");
            }
        }
    }
}
