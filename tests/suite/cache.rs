//! The start cache is never stale, and no fault in it costs more than time.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    thread,
};

use onnx_lift::{CacheUse, Lifted, Optimization, Options, Session};

use crate::{
    golden::dense,
    models,
    onnx::*,
    support::Scratch,
    weights::{assert_computes, trained},
};

fn start(scratch: &Scratch, options: Options) -> Session<dense::Model> {
    dense::Model::open(scratch.path("model.onnx"), options.cache(scratch.path("cache"))).unwrap()
}

/// Starts and checks the outputs.
fn cache_use(scratch: &Scratch) -> CacheUse {
    let (session, (weight, bias)) = (start(scratch, Options::new()), trained());
    assert_computes(&session, &weight, &bias);
    session.cache_use()
}

fn entries(scratch: &Scratch) -> Vec<PathBuf> {
    fs::read_dir(scratch.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_second_start_reads_the_entry_unless_the_options_differ() {
    let scratch = Scratch::lifted(&models::dense());
    assert_eq!([cache_use(&scratch), cache_use(&scratch)], [CacheUse::Written, CacheUse::Hit]);
    assert_eq!(start(&scratch, Options::new().optimization(Optimization::Basic)).cache_use(), CacheUse::Written);
    #[cfg(unix)]
    for path in fs::read_dir(&entries(&scratch)[0]).unwrap().map(|file| file.unwrap().path()).chain(entries(&scratch)) {
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).unwrap()) & 0o077, 0);
    }
}

#[test]
fn weights_replaced_in_place_with_the_same_size_and_time_are_noticed() {
    let (scratch, mut model, (_, bias)) = (Scratch::new(), models::dense(), trained());
    model.main().initializer[0] = external("dense.weight", &[16, 16], "model.data", 0);
    scratch.write("model.data", [0; 1024]);
    model.save(scratch.path("model.onnx"));
    let modified = fs::metadata(scratch.path("model.data")).unwrap().modified().unwrap();
    for seed in ["first", "second", "third"] {
        let (weight, mut file) =
            (noise(seed, 256), File::options().write(true).open(scratch.path("model.data")).unwrap());
        file.write_all(floats("", &[256], &weight).raw_data()).and_then(|()| file.set_modified(modified)).unwrap();
        assert_computes(&start(&scratch, Options::new()), &weight, &bias);
    }
    assert_eq!(entries(&scratch).len(), 3);
}

#[test]
fn a_damaged_entry_is_written_again() {
    let scratch = Scratch::lifted(&models::dense());
    cache_use(&scratch);
    for name in ["model.onnx", "model.data", "digests"] {
        let path = entries(&scratch)[0].join(name);
        for length in [9, fs::metadata(&path).unwrap().len()] {
            fs::write(&path, vec![0; length as usize]).unwrap();
            assert_eq!([cache_use(&scratch), cache_use(&scratch)], [CacheUse::Written, CacheUse::Hit]);
        }
    }
}

#[test]
fn one_element_that_is_written_through_a_mapping_is_noticed() {
    let (scratch, mut model, (mut weight, bias)) = (Scratch::new(), models::dense(), trained());
    scratch.write("model.data", model.main().initializer[0].raw_data());
    model.main().initializer[0] = external("dense.weight", &[16, 16], "model.data", 0);
    model.save(scratch.path("model.onnx"));
    let file = File::options().read(true).write(true).open(scratch.path("model.data")).unwrap();
    // SAFETY: the file is this test's own, and no session lives while it is written.
    let mut mapping = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    // Only the first write to a page moves the file's times.
    for value in [5.0_f32, -7.0, 9.0] {
        weight[0] = value;
        mapping[..4].copy_from_slice(&value.to_le_bytes());
        assert_computes(&start(&scratch, Options::new()), &weight, &bias);
    }
}

#[test]
fn a_copy_of_the_model_reads_the_same_entry() {
    let scratch = Scratch::lifted(&models::dense());
    cache_use(&scratch);
    let copy = models::dense().save(scratch.path("elsewhere/model.onnx"));
    assert_eq!(
        dense::Model::open(copy, Options::new().cache(scratch.path("cache"))).unwrap().cache_use(),
        CacheUse::Hit
    );
}

#[cfg(unix)]
#[test]
fn an_entry_that_another_user_could_have_written_is_not_read() {
    use std::os::unix::fs::{PermissionsExt, chown};
    let scratch = Scratch::lifted(&models::dense());
    cache_use(&scratch);
    let entry = &entries(&scratch)[0];
    fs::set_permissions(entry, fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(cache_use(&scratch), CacheUse::Unused);
    fs::set_permissions(entry, fs::Permissions::from_mode(0o700)).unwrap();
    // Only root can give a folder away, and only root could read it then.
    let expected = if chown(entry, Some(4321), None).is_ok() { CacheUse::Unused } else { CacheUse::Hit };
    assert_eq!(cache_use(&scratch), expected);
}

#[test]
fn a_folder_that_cannot_be_written_costs_only_time() {
    let scratch = Scratch::lifted(&models::dense());
    scratch.write("cache", "a file where the folder should be");
    assert_eq!(cache_use(&scratch), CacheUse::Unused);
}

#[test]
fn writers_at_once_leave_one_entry_and_clear_what_a_killed_one_left() {
    let scratch = Scratch::lifted(&models::dense());
    scratch.write("cache/.staging-killed/model.onnx", "half");
    #[cfg(unix)]
    File::open(scratch.path("cache/.staging-killed")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| cache_use(&scratch)))));
    assert_eq!((entries(&scratch).len(), cache_use(&scratch)), (if cfg!(unix) { 1 } else { 2 }, CacheUse::Hit));
}

#[test]
fn the_limit_drops_the_entry_used_longest_ago_and_no_other_file() {
    let scratch = Scratch::lifted(&models::dense());
    cache_use(&scratch);
    let size: u64 =
        fs::read_dir(&entries(&scratch)[0]).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    scratch.write("cache/start-notes/mine.txt", "not an entry");
    let limited = || start(&scratch, Options::new().threads(1).cache_limit(size * 3 / 2)).cache_use();
    assert_eq!([limited(), limited()], [CacheUse::Written, CacheUse::Hit]);
    assert_eq!((entries(&scratch).len(), cache_use(&scratch)), (2, CacheUse::Written));
    assert!(scratch.path("cache/start-notes/mine.txt").exists());
}

#[test]
fn a_start_that_opens_the_last_entry_early_still_runs_the_graph_that_it_traces() {
    use std::sync::atomic::{AtomicU8, Ordering};

    use onnx_lift::prelude::*;

    static FACTOR: AtomicU8 = AtomicU8::new(1);
    struct Scaled;
    impl Lifted for Scaled {
        const ORIGIN: Origin = dense::ORIGIN;
        type Inputs<S: Stage> = dense::Inputs<S>;
        type Outputs<S: Stage> = dense::Outputs<S>;

        fn load(_: &Weights) -> Result<Self> {
            Ok(Self)
        }

        fn main_graph(&self, inputs: dense::Inputs) -> dense::Outputs {
            dense::Outputs { y: inputs.x * f32::from(FACTOR.load(Ordering::Relaxed)) }
        }
    }
    let scratch = Scratch::lifted(&models::dense());
    for (factor, expected) in [(2, CacheUse::Written), (2, CacheUse::Hit), (3, CacheUse::Written), (2, CacheUse::Hit)] {
        FACTOR.store(factor, Ordering::Relaxed);
        let session = Scaled::open(scratch.path("model.onnx"), Options::new().cache(scratch.path("cache"))).unwrap();
        let y = session.run(dense::Inputs { x: Tensor::full([1, 16], 1.0).unwrap() }).unwrap().y;
        assert_eq!((session.cache_use(), y.as_slice().unwrap()), (expected, &[f32::from(factor); 16][..]));
    }
}

#[test]
fn a_start_that_fails_for_its_options_leaves_the_entry() {
    let scratch = Scratch::lifted(&models::dense());
    assert_eq!(cache_use(&scratch), CacheUse::Written);
    let options = Options::new().cache(scratch.path("cache")).provider_option("a", "b");
    assert!(dense::Model::open(scratch.path("model.onnx"), options).is_err());
    assert_eq!(cache_use(&scratch), CacheUse::Hit);
}
