//! What a user may read of the history.

use crate::support::{Setup, queue::Site};

#[test]
fn the_owner_of_an_array_reads_its_history_and_no_other_user_does() {
    let site = Site::start(Setup::new(), 1);
    let id = site.submit(&["--hold", "--array=1-2", "--user=first"], "true");
    let path = format!("/v1/history?job={id}");

    let owners = site.gateway.create_token("first", "user");
    let page = site.gateway.get_as(&owners, &path).json();
    assert_eq!(page["entries"][0]["action"], "submit-job");

    let others = site.gateway.create_token("second", "user");
    let reply = site.gateway.get_as(&others, &path);
    reply.assert_refused(403, "role");
}
