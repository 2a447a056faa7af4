//! The place of a call in a source.

use std::{fmt, panic::Location};

/// It displays as `file:line:column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Site(&'static Location<'static>);

impl Site {
    /// The place from which the nearest function without `#[track_caller]` has made its call.
    #[track_caller]
    pub fn caller() -> Self {
        Self(Location::caller())
    }

    pub fn at(location: &'static Location<'static>) -> Self {
        Self(location)
    }

    pub fn file(self) -> &'static str {
        without_out_dir(self.0.file())
    }

    pub fn line(self) -> u32 {
        self.0.line()
    }

    pub fn column(self) -> u32 {
        self.0.column()
    }

    /// The place as `file:line`.
    pub fn file_and_line(self) -> String {
        format!("{}:{}", self.file(), self.line())
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file(), self.line(), self.column())
    }
}

/// A source from a build script lies in `…/build/NAME-HASH/out`, which means nothing away from the build machine.
fn without_out_dir(file: &str) -> &str {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    for (start, _) in file.match_indices("out") {
        let (Some(folder), Some(inside)) =
            (file[..start].strip_suffix(['/', '\\']), file[start + "out".len()..].strip_prefix(['/', '\\']))
        else {
            continue;
        };
        if folder.rsplit(['-', '/', '\\']).next().is_some_and(is_hash) {
            return inside;
        }
    }
    file
}

#[cfg(test)]
mod tests {
    use super::without_out_dir;

    #[test]
    fn only_cargos_out_dir_is_cut_off() {
        let cases = [
            ("/home/a/target/debug/build/app-0123456789abcdef/out/encoder.rs", "encoder.rs"),
            ("C:\\app\\target\\debug\\build\\app-0123456789abcdef\\out/models/a.rs", "models/a.rs"),
            ("src/out/model.rs", "src/out/model.rs"),
            ("layout/model.rs", "layout/model.rs"),
        ];
        for (file, expected) in cases {
            assert_eq!(without_out_dir(file), expected);
        }
    }
}
