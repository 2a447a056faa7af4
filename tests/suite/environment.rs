//! A host program's own `ort`: its environment, and its builder. Each test has a process, since `ort` allows one environment.

use std::sync::Arc;

use onnx_lift::{
    CacheUse, Options, Session,
    ort::{environment::Environment, ep},
    prelude::*,
};

use crate::{
    golden::dense,
    models,
    support::{Scratch, assert_fails, in_own_process},
    weights::{assert_computes, trained},
};

fn start(scratch: &Scratch, options: Options) -> Result<Session<dense::Model>> {
    let model = models::dense().save(scratch.path("model.onnx"));
    let (session, (weight, bias)) = (dense::Model::open(model, options.cache(scratch.path("cache")))?, trained());
    assert_computes(&session, &weight, &bias);
    Ok(session)
}

#[test]
fn the_host_may_build_its_environment_after_a_session() {
    in_own_process(|| {
        let scratch = Scratch::new();
        start(&scratch, Options::new())?;
        let environment = onnx_lift::environment_builder()?.build()?;
        start(&scratch, Options::new().environment(&environment))?;
        assert_fails(start(&scratch, Options::new().configure(Ok)), &["`Options::environment`"]);
        Ok(())
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_session_takes_the_hosts_thread_pool_unless_it_names_its_threads() {
    in_own_process(|| {
        let host = onnx_lift::environment_builder()?;
        let pool = onnx_lift::ort::environment::GlobalThreadPoolOptions::default().with_intra_threads(2)?;
        let (scratch, environment) = (Scratch::new(), host.with_global_thread_pool(pool).build()?);
        let (mut sessions, mut expected_count) = (Vec::new(), crate::support::process_status("Threads:"));
        for options in [Options::new(), Options::new().environment(&environment)] {
            for (threads, own_thread_count) in [(0, 0), (4, 3)] {
                sessions.push(start(&scratch, options.clone().threads(threads))?);
                // A thread that has been joined may still be listed for a moment.
                expected_count += own_thread_count;
                crate::waiting::wait_until(|| crate::support::process_status("Threads:") == expected_count);
            }
        }
        Ok(())
    });
}

#[test]
fn a_session_takes_the_providers_of_the_hosts_environment() {
    in_own_process(|| {
        let environment = onnx_lift::environment_builder()?
            .with_execution_providers([ep::CPU::default().with_arena_allocator(false).build()])
            .build()?;
        // ONNX Runtime refuses to shrink an arena that the provider has turned off.
        let shrinks = |options: Options| -> Result<bool> {
            let shrinking = start(&Scratch::new(), options)?
                .with_run_options(|run| run.set("memory.enable_memory_arena_shrinkage", "cpu:0"));
            Ok(shrinking.run(dense::Inputs { x: Tensor::full([1, 16], 0.0)? }).is_ok())
        };
        assert!(shrinks(Options::new())? && !shrinks(Options::new().environment(&environment))?);
        start(&Scratch::new(), Options::new().environment(&environment).arena(onnx_lift::Arena::Shrink))?;
        Ok(())
    });
}

#[test]
fn no_cache_entry_serves_a_session_with_a_hook() {
    in_own_process(|| {
        let scratch = Scratch::new();
        assert_eq!(start(&scratch, Options::new())?.cache_use(), CacheUse::Written);
        let saved = scratch.path("optimized.onnx");
        let hooked = Options::new().configure(move |builder| Ok(builder.with_optimized_model_path(&saved)?));
        assert_eq!(start(&scratch, hooked)?.cache_use(), CacheUse::Unused);
        assert!(scratch.path("optimized.onnx").exists());
        let own = onnx_lift::environment()?;
        assert_eq!(start(&scratch, Options::new().environment(&own))?.cache_use(), CacheUse::Hit);

        let failing = Options::new().configure(|builder| Ok(builder.with_operator_library("no-such-library")?));
        assert_fails(start(&scratch, failing), &["`Options::configure`", "no-such-library"]);
        Ok(())
    });
}

/// Also returns a token, of which the logger has the only other reference.
fn build_environment_with_logger() -> Result<(Environment, Arc<()>)> {
    let token = Arc::new(());
    let in_logger = token.clone();
    let logger = move |_, _: &str, _: &str, _: &str, _: &str| drop(in_logger.clone());
    Ok((onnx_lift::environment_builder()?.with_logger(Arc::new(logger)).build()?, token))
}

fn assert_logger_outlives_its_handle(is_passed: bool) -> Result<()> {
    let (environment, token) = build_environment_with_logger()?;
    start(&Scratch::new(), if is_passed { Options::new().environment(&environment) } else { Options::new() })?;
    drop(environment);
    assert_eq!(Arc::strong_count(&token), 2);
    start(&Scratch::new(), Options::new()).map(drop)
}

#[test]
fn the_logger_of_a_passed_environment_outlives_its_handle() {
    in_own_process(|| assert_logger_outlives_its_handle(true));
}

#[test]
fn the_logger_of_an_environment_that_is_not_passed_outlives_its_handle() {
    in_own_process(|| assert_logger_outlives_its_handle(false));
}

#[test]
fn an_environment_may_be_dropped_before_the_first_session() {
    in_own_process(|| {
        drop(build_environment_with_logger()?);
        start(&Scratch::new(), Options::new()).map(drop)
    });
}
