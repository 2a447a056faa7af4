//! Holds the lifter to its golden files, which `UPDATE_GOLDEN=1` rewrites. Other tests run them through the library.

use std::{env, fs, path::Path};

use onnx_lift::Lift;

use crate::{models, support::Scratch};

macro_rules! golden {
    ($($name:ident: $model:expr, $flat:literal;)*) => {
        $(pub mod $name {
            include!(concat!("../golden/", stringify!($name), ".rs"));
        })*

        #[test]
        fn lifting_gives_the_golden_files() {
            $(check(stringify!($name), &$model, $flat);)*
        }
    };
}

golden! {
    dense: models::dense(), false;
    dense_flat: models::dense(), true;
    encoder: models::encoder(6), false;
    decoder: models::decoder(), false;
    control_flow: models::control_flow(), false;
    containers: models::containers(), false;
}

fn check(name: &str, model: &crate::onnx::ModelProto, flat: bool) {
    let (scratch, golden) =
        (Scratch::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/{name}.rs")));
    let lift = Lift::new(model.save(scratch.path("model.onnx"))).flat(flat);
    if env::var_os("UPDATE_GOLDEN").is_some() {
        lift.clone().force(true).write(&golden).unwrap();
    }
    let (source, expected) = (lift.source().unwrap(), fs::read_to_string(golden).unwrap());
    assert!(
        source == expected,
        "{name} differs from its golden file; if that is meant, set UPDATE_GOLDEN=1:\n{source}"
    );
}
