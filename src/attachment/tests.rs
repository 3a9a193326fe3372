use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::repeats::{LARGE, count_in_media, digest, shed};
use super::*;

const WORKBOOKS: [&[u8]; 2] = [
    include_bytes!("../../tests/fixtures/attachments/orders.xlsx"),
    include_bytes!("../../tests/fixtures/attachments/orders.xls"),
];

#[test]
fn base64_is_read_however_it_is_written() {
    let bytes: Vec<u8> = (0..=255).collect();
    let mut wrapped = STANDARD.encode(&bytes);
    wrapped.insert_str(76, "\r\n");
    for written in [wrapped, URL_SAFE_NO_PAD.encode(&bytes)] {
        assert_eq!(bytes_of(&written).as_ref(), Some(&bytes));
    }
}

#[test]
fn no_damage_to_a_workbook_makes_its_reader_panic() {
    let mut random = fastrand::Rng::with_seed(24);
    for (format, whole) in [Format::Zip, Format::Compound].into_iter().zip(WORKBOOKS) {
        let mut refused = 0;
        for _ in 0..300 {
            let mut bytes = whole.to_vec();
            for _ in 0..random.usize(1..6) {
                bytes[random.usize(..whole.len())] = random.u8(..);
            }
            refused += usize::from(read(format, &STANDARD.encode(bytes)).is_err());
        }
        assert!(refused > 10, "{refused}");
    }
}

#[test]
fn the_oldest_media_is_shed_and_no_more_than_is_needed() {
    let pictures = ["A", "B", "C"].map(|digit| digit.repeat(LARGE));
    let body = |values: [String; 3]| {
        let parts =
            values.map(|value| json!({"type": "image", "source": {"value": format!("data:image/png;base64,{value}")}}));
        json!({"messages": [{"content": parts}]})
    };
    let mut json = body(pictures.clone()).to_string().into_bytes();
    assert_eq!(shed(&mut json, 2 * LARGE), 2);
    let [a, b, c] = pictures;
    let stand_in = |picture: String| format!("*digest*{}", digest(picture.as_bytes()));
    let kept: Value = serde_json::from_slice(&json).unwrap();
    assert_eq!((count_in_media(&kept), &kept), (2, &body([stand_in(a), stand_in(b), c])));
}
