//! `approvals.webhook`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;

use super::*;

#[tokio::test]
async fn a_notice_is_signed_has_no_arguments_and_is_retried_while_calls_go_on() {
    let (answer, may_answer) = tokio::sync::watch::channel(false);
    let attempts = AtomicUsize::new(0);
    let hook = Mock::builder(Era::Modern).on("*", move |call| {
        let (status, mut may_answer) =
            (if attempts.fetch_add(1, Relaxed) == 0 { 500 } else { 200 }, may_answer.clone());
        async move {
            may_answer.wait_for(|may| *may).await.unwrap();
            call.head(status, &[]).await;
        }
    });
    let hook = hook.start();
    let (_pay, rig, client) = start(|it| it.set("approvals", &format!("webhook = '{}/marker-url'", hook.url()))).await;
    let call = client.call(REFUND, json!({"to": "marker-account"}));
    let id = id_of(&call.clone().await);
    hook.wait_for("*", 1).await;
    assert_eq!(id_of(&call.await), id);
    answer.send_replace(true);

    let secret = rig.cli(&["approval", "webhook-secret"]).await;
    let secret = BASE64_STANDARD.decode(secret.success().trim().strip_prefix("whsec_").unwrap()).unwrap();
    let link = rig.admin_url(&format!("/approvals/{id}"));
    for notice in hook.wait_for("*", 2).await {
        let [sent_id, time, signature] =
            ["id", "timestamp", "signature"].map(|name| notice.header(&format!("webhook-{name}")).unwrap());
        let signature = BASE64_STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
        let signed = format!("{sent_id}.{time}.{}", notice.body());
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &secret), signed.as_bytes(), &signature).unwrap();
        assert_eq!(sent_id, id);
        assert!(notice.json["text"].as_str().unwrap().contains(&format!("<{link}|")), "{}", notice.body());
        assert!(notice.json["data"]["tool"] == "refund" && !notice.body().contains("marker"), "{}", notice.body());
    }
    rig.wait_for_log("will be tried again").await;
    crate::people::assert_nowhere(&rig, &["marker-"]).await;
    assert_eq!(hook.seen("*").len(), 2);
}
