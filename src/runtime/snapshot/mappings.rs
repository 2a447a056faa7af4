//! Lists the parts of weight files that ONNX Runtime has mapped, from Linux's `/proc/self/maps`.

use std::{fs, ops::Range};

use crate::{
    files::DataFile,
    graph::{Data, Stored},
};

#[derive(PartialEq)]
pub(super) struct Mapping {
    pub addresses: Range<usize>,
    /// ONNX Runtime's mappings are private, and those of a [`DataFile`] are shared.
    is_private: bool,
    file_offset: u64,
    device: String,
    inode: u64,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Self {
            addresses: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
            is_private: fields.next()?.ends_with('p'),
            file_offset: u64::from_str_radix(fields.next()?, 16).ok()?,
            device: fields.next()?.into(),
            inode: fields.next()?.parse().ok()?,
        })
    }
}

/// The file mappings of this process.
pub(super) struct Mappings(Vec<Mapping>);

impl Mappings {
    pub fn read() -> Option<Self> {
        let text = fs::read("/proc/self/maps").ok()?;
        let mut mappings: Vec<_> = String::from_utf8_lossy(&text).lines().map(Mapping::parse).collect::<Option<_>>()?;
        mappings.retain(|mapping| mapping.inode != 0);
        Some(Self(mappings))
    }

    #[cfg(target_os = "linux")]
    pub fn contains(&self, mapping: &Mapping) -> bool {
        self.0.contains(mapping)
    }

    /// The private mappings of `file`, which must have been mapped before the list was read.
    ///
    /// The file's own mapping identifies it, because `stat` reports another device and inode on overlayfs and btrfs.
    pub fn find_private(&self, file: &DataFile) -> Option<impl Iterator<Item = &Mapping>> {
        let address = file.get_mapping_address()?;
        let own = self.0.iter().find(|mapping| mapping.addresses.contains(&address))?;
        Some(self.0.iter().filter(|other| other.is_private && (other.inode, &other.device) == (own.inode, &own.device)))
    }

    /// False only if no private mapping covers the middle of `weight`. A neighbor's mapping may cover its first and last page.
    pub fn may_contain(&self, weight: &Stored) -> bool {
        let Data::File { file, offset, length } = &weight.data else { return false };
        let middle = offset + *length as u64 / 2;
        let covers_middle = |mapping: &Mapping| {
            (mapping.file_offset..mapping.file_offset + mapping.addresses.len() as u64).contains(&middle)
        };
        self.find_private(file).is_none_or(|mut mappings| mappings.any(covers_middle))
    }
}
