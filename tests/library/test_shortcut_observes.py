"""The shortcut only observes: the program has the store itself, and its other tools still work."""
import os
import re
from pathlib import Path

from harness import stores, system
from harness.shortcut import compiled, run_in


def test_the_program_has_the_store_itself_and_needs_no_fuse(flowfs, ext4):
    script = """stat -f -c %T .; stat -c '%d %i' . f; lsattr f; readlink /proc/self/ns/{mnt,user}
                grep -c fuse /proc/mounts; ls /proc/self/fd"""
    (ext4 / "f").touch()
    hidden = flowfs.through("unshare", "-m", "sh", "-c",
                            'mount --bind /dev/null /dev/fuse; exec "$@"', "-")
    bare = system.run("bash", "-c", script, cwd=ext4).stdout
    assert run_in(flowfs, ext4, ["bash", "-c", script]).stdout == bare
    assert run_in(hidden, ext4, ["cat", "f"]).trace.op("open", path="/f")


def test_other_files_and_descriptors_cost_no_system_call(flowfs, sandbox, store):
    """A new name costs a look each second, so the first round is not counted, nor is a rare one."""
    system.require("strace")
    rounds = 200
    program = compiled(sandbox.path / "others", source=f"""
        #include <fcntl.h>
        #include <stdio.h>
        #include <sys/socket.h>
        #include <sys/stat.h>
        #include <unistd.h>
        int main(void) {{
            int ends[2], pair[2], null = open("/dev/null", O_WRONLY);
            char data[sizeof(struct stat)];
            write(creat("store/f", 0644), "x", 1);
            pipe(ends);
            socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
            for (int i = 0; i <= {rounds}; i++) {{
                int fd = open("outside", O_RDWR | O_CREAT, 0644);
                FILE *stream = fopen("outside", "r+");
                write(ends[1], "x", 1), read(ends[0], data, 1), write(null, "x", 1);
                write(pair[0], "x", 1), read(pair[1], data, 1), close(dup(fd));
                pwrite(fd, "x", 1, 0), read(fd, data, 1), lseek(fd, 0, SEEK_END);
                fstat(fd, (void *)data), stat("outside", (void *)data), access("/etc/passwd", 0);
                fprintf(stream, "%d", i), fflush(stream), fgetc(stream), fclose(stream), close(fd);
                sched_yield();
            }}
        }}""")

    def calls_by_round(run):
        run(["strace", "-o", "log", program])
        names = re.findall(r"^(\w+)\(", (sandbox.path / "log").read_text(), re.MULTILINE)
        return " ".join(names).split("sched_yield")[1:-1]

    bare = calls_by_round(lambda command: system.run(*command))
    runs = []
    observed = calls_by_round(lambda command: runs.append(flowfs.run(store, command, "--shortcut")))
    trace = runs[0].trace
    assert len(observed) == rounds and trace.op("write", path="/f")
    seconds = (trace.footer["ts_us"] - trace.header["ts_us"]) // 10 ** 6 + 1
    assert sum(ours != theirs for ours, theirs in zip(observed, bare)) <= 2 * seconds


def test_linked_wrappers_still_see_each_transfer(flowfs, sandbox, store):
    """As those of -ldarshan and of AddressSanitizer are."""
    tracer = compiled(sandbox.path / "libtracer.so", "-shared", "-fPIC", source="""
        #include <dlfcn.h>
        #include <stdio.h>
        static long seen;
        long write(int fd, const void *data, size_t size) {
            seen += size;
            return ((long (*)(int, const void *, size_t))dlsym(RTLD_NEXT, "write"))(fd, data, size);
        }
        __attribute__((destructor)) static void end(void) { printf("%ld", seen); }""")
    job = """#include <stdlib.h>
             #include <unistd.h>
             int main(void) { write(creat("f", 0644), calloc(1, ROOM), 12); }"""
    run = run_in(flowfs, store, [compiled(sandbox.name("traced"), "-DROOM=12", tracer, source=job)])
    assert run.stdout == "12" and run.trace.op("write", ret=12)

    checked = compiled(sandbox.name("checked"), "-DROOM=8", "-fsanitize=address", source=job)
    script = 'ASAN_OPTIONS=$ASAN_OPTIONS:log_path=stderr "$0"'
    run = run_in(flowfs, store, ["sh", "-c", script, checked], status=1)
    assert "heap-buffer-overflow" in run.stderr


def test_a_closed_stream_holds_no_space(flowfs, sandbox, tmpfs):
    system.require("c++")
    system.run("mount", "-o", "remount,size=4m", tmpfs)
    system.run("c++", "-xc++", "-", "-o", "scratch", input="""
        #include <cstdlib>
        #include <fstream>
        #include <unistd.h>
        int main() {
            std::ofstream("first") << std::string(3 << 20, 'x');
            unlink("first");
            return system("dd if=/dev/zero of=second bs=1M count=3") != 0;
        }""")
    trace = run_in(flowfs, tmpfs, [sandbox.path / "scratch"]).trace
    assert trace.bytes_moved("write") == 2 * (tmpfs / "second").stat().st_size == 6 << 20


def test_a_lock_on_a_directory_excludes_another_run(flowfs, store):
    holder = flowfs.start(store, ["flock", store, "sh", "-c", "echo held; read line; true"],
                          "--shortcut")
    assert holder.process.stdout.readline() == "held\n"
    run = flowfs.through("env", "SLURM_JOB_ID=2").run(store, ["flock", "-n", store, "true"],
                                                      "--shortcut", status=1)
    assert run.trace.op("flock", path="/", error="EAGAIN")
    assert holder.finish().trace.op("flock", path="/", ret=0)


def test_syncfs_reaches_the_disk(flowfs, sandbox):
    image = sandbox.name("image")
    store = stores.ext4(sandbox, "16M", image)
    script = f"echo saved >f; sync -f f; cp {image} ../../cut"
    trace = run_in(flowfs, store, ["sh", "-c", script]).trace
    assert system.run("debugfs", "-R", "cat store/f", "cut").stdout == "saved\n"
    assert trace.op("fsync", path="/f")


def preloaded(flowfs, store):
    return Path(flowfs.run(store, ["printenv", "LD_PRELOAD"], "--shortcut").stdout.strip())


def test_no_other_user_can_replace_the_library(flowfs, sandbox):
    """TMPDIR is a group's directory, without the sticky bit."""
    def member(uid):
        return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--groups=5000"]

    shared = sandbox.mkdir("shared", 0o2770)
    os.chown(shared, 0, 5000)
    for place in "/dev/shm", "/tmp":
        if not sandbox.path.is_relative_to(place):
            system.run("mount", "-t", "tmpfs", "tmpfs", place)
            sandbox.defer(system.detach, Path(place))
    library = preloaded(flowfs.through("env", f"TMPDIR={shared}", *member(1500)),
                        sandbox.mkdir("store", owner=1500))
    assert library.is_file()
    for part in [library, *library.parents]:
        assert part.stat().st_uid in (0, 1500)
        assert not part.stat().st_mode & 0o022 or part.stat().st_mode & 0o1000, part


def test_the_library_needs_no_glibc_newer_than_2_17(flowfs, store):
    """Containers inherit LD_PRELOAD."""
    system.require("readelf")
    text = system.run("readelf", "-W", "--dyn-syms", "--dynamic", preloaded(flowfs, store)).stdout
    needed = re.findall(r" UND (\w+)@GLIBC_(\w+)\.?(\d*)", text)
    assert needed and not [name for name, major, minor in needed
                           if major != "2" or int(minor) > 17]
    assert set(re.findall(r"Shared library: \[(lib\w+)", text)) <= {"libc", "libdl", "libpthread"}
    assert "RELR" not in text
