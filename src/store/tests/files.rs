//! The cases of the suite for uploads.

use super::*;

pub async fn concurrent_uploads_share_one_quota(store: &dyn Store) {
    let uploads =
        (0..30).map(async |n| store.put_file(file(&n.to_string(), "o"), FileQuota::of_owner(7), 0).await.unwrap());
    assert_eq!(futures_util::future::join_all(uploads).await.into_iter().filter(|put| *put == Put::Stored).count(), 2);
}

pub async fn files_are_listed_and_deleted_by_their_owner(store: &dyn Store) {
    for (id, owner) in [("c", ODD), ("a", ODD), ("b", "other"), ("d", ODD)] {
        store.put_file(file(id, owner), FileQuota::of_owner(99), 0).await.unwrap();
    }
    let listed = async |after, limit| {
        store.files(ODD, after, limit).await.unwrap().into_iter().map(|file| file.id).collect::<String>()
    };
    assert_eq!((listed("", 2).await, listed("c", 2).await), ("ac".into(), "d".into()));
    assert!(!store.delete_file("b", ODD).await.unwrap() && store.delete_file("c", ODD).await.unwrap());
    assert_eq!(listed("", 9).await, "ad");
    let other = store.files("other", "", 9).await.unwrap().remove(0);
    assert_eq!((other.size, other.name.as_deref()), (3, Some(ODD)));
}
