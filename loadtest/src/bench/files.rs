//! Files on three nodes: rates beside nginx and beside plain writes, and memory with a huge one.

pub(crate) mod rows;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::Request;
use tokio::task::spawn_blocking;

use crate::kv::{Cluster, Scratch, bytes_under};
use crate::pattern::{self, Checker};
use crate::process::{self, PATIENCE, Process, free_ports};
use crate::product::Builds;
use crate::report::{Table, median, range, verdict};
use crate::{client, usage};

const MIB: u64 = 1 << 20;
const BUFFER_BYTES: usize = 256 << 10;
const SMALL_SIZES: [usize; 2] = [4 << 10, 256 << 10];
const SMALL_CALLERS: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    builds: Builds,
    #[command(flatten)]
    scratch: Scratch,
    /// The size of the file whose rates are measured
    #[arg(long, default_value_t = 1024, value_parser = 1..=1 << 20)]
    mib: i64,
    /// How many times each rate is measured
    #[arg(long, default_value_t = 5, value_parser = 1..=100)]
    rounds: i64,
    /// The size of the file that shows the nodes' memory. The disk needs room for three times this
    #[arg(long, default_value_t = 5120, value_parser = 1..=1 << 20)]
    huge_mib: i64,
    /// How many small files of each size are written and read
    #[arg(long, default_value_t = 2000, value_parser = 16..=1 << 20)]
    small_files: i64,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    process::require(&["nginx"])?;
    for build in options.builds.resolve()? {
        let folder = options.scratch.folder()?;
        let mut cluster = Cluster::slimgate(&build, folder.path(), 3).await?;
        println!("{}\n", build.name);
        rates(&options, &mut cluster, folder.path()).await?;
        huge(&mut cluster, options.huge_mib as u64 * MIB).await?;
        small(&cluster, options.small_files as usize).await?;
    }
    Ok(())
}

/// Each round's MiB/s: of plain copies, an upload, nginx's download and slimgate's.
///
/// Both sides of a ratio run in each round, so that a busy moment hits them alike.
async fn transfers(
    cluster: &mut Cluster,
    folder: &Path,
    size: u64,
    rounds: u32,
) -> Result<[Vec<f64>; 4]> {
    let ports = cluster.ports();
    let source = folder.join("source");
    let mut file = File::create(&source)?;
    pattern::pieces(size).try_for_each(|piece| file.write_all(piece))?;
    file.sync_all()?;
    let (_nginx, nginx_port) = nginx(folder).await?;

    let [mut copies, mut uploads, mut sendfile, mut downloads] = [const { Vec::new() }; 4];
    for _ in 0..rounds {
        let (from, in_port, out_port) = (source.clone(), ports[0], ports[1]);
        copies.push(rate(size, move || hash_and_copy(&from, 3)).await?);
        copies_of(&source, 3).try_for_each(fs::remove_file)?;
        rustix::fs::sync();

        let from = source.clone();
        uploads.push(rate(size, move || upload(in_port, &from)).await?);
        until_every_node(cluster, |bytes| bytes >= size).await?;
        rustix::fs::sync();
        sendfile.push(rate(size, move || download(nginx_port, "/source", size)).await?);
        downloads.push(rate(size, move || download(out_port, "/data/files/f", size)).await?);
        delete(in_port, "f").await?;
        until_every_node(cluster, |bytes| bytes < size).await?;
        rustix::fs::sync();
    }
    fs::remove_file(source)?;
    Ok([copies, uploads, sendfile, downloads])
}

async fn rates(options: &Options, cluster: &mut Cluster, folder: &Path) -> Result<()> {
    let (size, rounds) = (options.mib as u64 * MIB, options.rounds as u32);
    let [copies, uploads, sendfile, downloads] = transfers(cluster, folder, size, rounds).await?;
    let mut table = Table::new(&["Case", "MiB/s", "Range", "Ratio", "Target"]);
    for (base_title, base, title, ours, target) in [
        ("nginx, sendfile", sendfile, "Download", downloads, 0.7),
        ("Hash, three synced copies", copies, "Upload", uploads, 0.6),
    ] {
        let cells = |title: &str, rates: &[f64]| {
            let rates = rates.iter().copied();
            let middle = format!("{:.0}", median(rates.clone()));
            [title.to_owned(), middle, range(rates)].into_iter()
        };
        let ratio = median(ours.iter().zip(&base).map(|(ours, base)| ours / base));
        let verdict = format!("{}: ≥ {target}", verdict(ratio >= target));
        table.row(cells(base_title, &base).chain([String::new(), String::new()]));
        table.row(cells(title, &ours).chain([format!("{ratio:.2}"), verdict]));
    }
    println!("{table}");
    Ok(())
}

async fn rate(size: u64, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<f64> {
    let began = Instant::now();
    spawn_blocking(work).await??;
    Ok((size / MIB) as f64 / began.elapsed().as_secs_f64())
}

/// Waits until the bytes of files on each node's disk are as wanted.
async fn until_every_node(cluster: &mut Cluster, is_wanted: impl Fn(u64) -> bool) -> Result<()> {
    for node in &mut cluster.nodes {
        let blobs = node.data().join("blobs");
        let check = async || {
            let drafts = fs::read_dir(blobs.join("drafts"))?.count();
            let bytes = bytes_under(&blobs)?;
            ensure!(drafts == 0 && is_wanted(bytes), "it holds {bytes} bytes");
            Ok(())
        };
        node.process.until(check).await?;
    }
    Ok(())
}

/// Serves the files of `folder` on the port that it gives.
pub(super) async fn nginx(folder: &Path) -> Result<(Process, u16)> {
    let port = free_ports(1)?;
    let config = include_str!("../../config/files.conf").replace("@PORT@", &port.to_string());
    fs::write(folder.join("files.conf"), config)?;
    let mut command = process::command("nginx", folder);
    let mut nginx = Process::spawn(command.args(["-p", ".", "-e", "stderr", "-c", "files.conf"]))?;
    let serves = async || client::get(port, "/files.conf").await;
    nginx.until(serves).await?;
    Ok((nginx, port))
}

pub(super) fn copies_of(source: &Path, count: usize) -> impl Iterator<Item = PathBuf> {
    (1..=count).map(|number| source.with_extension(number.to_string()))
}

/// The least that so many durable copies take, with the hash that slimgate uses.
pub(super) fn hash_and_copy(source: &Path, count: usize) -> Result<()> {
    let mut copies: Vec<_> = copies_of(source, count)
        .map(File::create)
        .collect::<Result<_, _>>()?;
    let mut hasher = blake3::Hasher::new();
    each_piece(File::open(source)?, |piece| {
        hasher.update(piece);
        Ok(copies.iter_mut().try_for_each(|it| it.write_all(piece))?)
    })?;
    std::hint::black_box(hasher.finalize());
    Ok(copies.iter().try_for_each(File::sync_data)?)
}

fn each_piece(mut reader: impl Read, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(()),
            count => take(&buffer[..count])?,
        }
    }
}

/// A blocking socket costs the shared cores less than an HTTP client would.
fn ask(port: u16, request: &str, length: u64) -> Result<TcpStream> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    let fields = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {length}");
    socket.write_all(format!("{request} HTTP/1.1\r\n{fields}\r\n\r\n").as_bytes())?;
    Ok(socket)
}

/// The body of a successful answer.
fn answer(socket: TcpStream) -> Result<impl Read> {
    let mut reader = BufReader::new(socket);
    let mut lines = reader.by_ref().lines();
    let status = lines.next().context("no answer")??;
    ensure!(status.starts_with("HTTP/1.1 20"), "{status}");
    while !lines.next().context("the head is cut")??.is_empty() {}
    Ok(reader)
}

fn upload(port: u16, source: &Path) -> Result<()> {
    let file = File::open(source)?;
    let mut socket = ask(port, "POST /data/files?id=f", file.metadata()?.len())?;
    each_piece(file, |piece| Ok(socket.write_all(piece)?))?;
    answer(socket).map(drop)
}

fn download(port: u16, path: &str, size: u64) -> Result<()> {
    let mut checker = Checker::default();
    let body = answer(ask(port, &format!("GET {path}"), 0)?)?;
    each_piece(body, |piece| checker.check(piece))?;
    checker.finish(size)
}

async fn delete(port: u16, id: &str) -> Result<()> {
    let request = format!("DELETE /data/files/{id}");
    spawn_blocking(move || answer(ask(port, &request, 0)?).map(drop)).await?
}

async fn huge(cluster: &mut Cluster, size: u64) -> Result<()> {
    let ports = cluster.ports();
    let (in_port, out_port) = (ports[0], ports[1]);
    let upload = rate(size, move || {
        let mut socket = ask(in_port, "POST /data/files?id=f", size)?;
        pattern::pieces(size).try_for_each(|piece| socket.write_all(piece))?;
        answer(socket).map(drop)
    });
    let upload = upload.await?;
    let download = rate(size, move || download(out_port, "/data/files/f", size)).await?;
    until_every_node(cluster, |bytes| bytes >= size).await?;
    let title = format!("A file of {} MiB", size / MIB);
    let mut table = Table::new(&[&title, "Peak MiB", "Target"]);
    let parts = [
        format!("In, at {upload:.0} MiB/s"),
        format!("Out, at {download:.0} MiB/s"),
        "The third node".into(),
    ];
    for (part, node) in parts.into_iter().zip(&cluster.nodes) {
        let peak = usage::peak_resident_mib(node.process.id())?;
        let verdict = format!("{}: < 96", verdict(peak < 96.0));
        table.row([part, format!("{peak:.1}"), verdict]);
    }
    println!("{table}");
    delete(in_port, "f").await?;
    until_every_node(cluster, |bytes| bytes < size).await
}

async fn small(cluster: &Cluster, count: usize) -> Result<()> {
    let mut table = Table::new(&["Small files, 16 callers", "Uploads/s", "Downloads/s"]);
    let ports = cluster.ports();
    for size in SMALL_SIZES {
        let files = SmallFiles::new(size, count);
        table.row([
            format!("{} KiB", size >> 10),
            format!("{:.0}", files.upload(&ports).await?),
            format!("{:.0}", files.download(&ports).await?),
        ]);
    }
    println!("{table}");
    Ok(())
}

/// Each request has a new connection, and a file is read at another node than took it.
struct SmallFiles {
    /// All of a file but its number.
    filler: String,
    first: usize,
    count: usize,
}

impl SmallFiles {
    fn new(size: usize, count: usize) -> Self {
        Self {
            filler: pattern::text(size - 8),
            first: 0,
            count,
        }
    }

    /// Its id, and the bytes that come before the filler.
    fn file(&self, index: usize) -> (String, String) {
        let number = format!("{:08}", self.first + index);
        (format!("{}-{number}", self.filler.len()), number)
    }

    async fn upload(&self, ports: &[u16]) -> Result<f64> {
        each_second(self.count, async |index| {
            let (id, number) = self.file(index);
            let request = Request::post(format!("/data/files?id={id}"));
            let request = request.body((number + &self.filler).into())?;
            client::send(ports[index % 3], request).await.map(drop)
        })
        .await
    }

    async fn download(&self, ports: &[u16]) -> Result<f64> {
        each_second(self.count, async |index| {
            let (id, number) = self.file(index);
            let bytes = client::get(ports[(index + 1) % 3], &format!("/data/files/{id}")).await?;
            let rest = bytes.strip_prefix(number.as_bytes());
            ensure!(rest == Some(self.filler.as_bytes()), "{id} has other bytes");
            Ok(())
        })
        .await
    }
}

async fn each_second(count: usize, call: impl AsyncFn(usize) -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    let calls = stream::iter(0..count).map(Ok);
    (calls.try_for_each_concurrent(SMALL_CALLERS, |number| call(number))).await?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}
