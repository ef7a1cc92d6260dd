package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-plugin"
	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/e2e/harness"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
)

// foreign returns a real program for another platform.
func foreign(b *harness.Box, goos, goarch string) string {
	return b.Read(crossBuild(b, goos, goarch, b.Write("src/main.go", "package main\nfunc main() {}\n")))
}

// patched returns a dynamically linked program with one name in it changed.
func patched(t testing.TB, old, replacement string) string {
	program := readFile(t, "/bin/true")
	require.Contains(t, program, old)
	return strings.Replace(program, old, replacement, 1)
}

func builtFor(goos, goarch string) func(*harness.Box) string {
	return func(b *harness.Box) string { return foreign(b, goos, goarch) }
}

func literal(content string) func(*harness.Box) string {
	return func(*harness.Box) string { return content }
}

// brokenProviders are named by what shim has to say of them, cause and remedy.
var brokenProviders = map[string]func(*harness.Box) string{
	`was built for linux_s390x, and this machine is linux_.*; install its linux_`: builtFor("linux", "s390x"),
	`is a macOS program.*; install its linux_`:                                    builtFor("darwin", "arm64"),
	`is a Windows program.*; install its linux_`:                                  builtFor("windows", "amd64"),
	`needs the ELF loader /\S+/ld-other-\S+, which does not exist here; .*gcompat`: func(b *harness.Box) string {
		return patched(b.T, "/ld-linux-", "/ld-other-")
	},
	`needs the shared library libq.so.6, which is missing; install that`: func(b *harness.Box) string {
		return patched(b.T, "libc.so.6", "libq.so.6")
	},
	`truncated or damaged ELF file.*; delete it`: func(b *harness.Box) string {
		return readFile(b.T, realProvider(b.T))[:100_000]
	},
	`exited with status 2 before its handshake, saying: panic: strconv.Atoi`: func(b *harness.Box) string {
		return "#!/bin/sh\nexec " + harness.Fake(b.T) + " panic"
	},
	`is an HTML page.*; delete it and install it again`: literal("\n<!DOCTYPE html>\n<title>403 Forbidden</title>"),
	`is an empty file`: literal(""),
	`needs the interpreter /no/python, which does not exist here; install`: literal("#! /no/python -u\n"),
	`has Windows \(CRLF\) line endings.*; convert it`:                      literal("#!/bin/sh\r\n"),
	`closed its stdout without printing a handshake`:                       literal("#!/bin/sh\nexec sleep 100 >&-"),
	`exited with status 3 before its handshake, saying: no ¦ licence; .*LOG`: literal(
		"#!/bin/sh\necho 'no | licence' >&2; exit 3"),
	`was killed by SIGSEGV before its handshake, and printed nothing`: literal(
		"#!/bin/sh\nulimit -c 0; kill -SEGV $$"),
	`three-field handshake, so it is too old.*; install a newer`: literal(
		"#!/bin/sh\necho '2|unix|/tmp/plugin1'; exec sleep 100"),
	`speaks plugin protocol 4, and the host offers only 5 and 6.* use releas`: literal(
		"#!/bin/sh\necho '1|4|unix|/missing|grpc'; exec sleep 100"),
}

func requireCause(b *harness.Box, cause string, argv ...string) {
	b.T.Helper()
	r := b.Run(argv...)
	require.Equal(b.T, 1, r.Status)
	require.Regexp(b.T, `shim: \S*terraform-provider-local_v2.3.0 .*`+cause, r.Text())
	require.NotContains(b.T, r.Stdout, "shim:")
}

func TestEachBrokenProviderIsNamedOnScreenAndByDoctor(t *testing.T) {
	t.Parallel()
	for cause, content := range brokenProviders {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			b := harness.New(t, 150)
			tf, _ := withProvider(b, content(b))
			requireCause(b, cause, b.Shim(nil, tf, "plan", "-no-color")...)
			b.RequireNoSurvivors()
			b.RequireCleanTmp()

			plugin := doctor(b, 1).Plugins[0]
			require.Equal(t, "fail", plugin.Status)
			require.Regexp(t, cause, strings.ReplaceAll(plugin.Detail, "|", "¦")+"; "+plugin.Remedy)
		})
	}
}

func TestASoundProviderThatCantBeExecutedIsNamed(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf, provider := withProvider(b, readFile(t, realProvider(t)))
	for _, mode := range [][]string{nil, flags("--offline=*")} {
		plan := b.Shim(mode, tf, "plan", "-no-color")
		noexec := []string{
			harness.Need(t, "unshare"), "-rm", "sh", "-c",
			`mount --bind mirror mirror && mount -o remount,bind,noexec mirror && exec "$@"`, "sh",
		}
		requireCause(b, `is on a file system mounted noexec; remount`, slices.Concat(noexec, plan)...)
		requireCause(b, `is open for writing in another process \(text file busy\); let that finish`,
			slices.Concat([]string{"sh", "-c", `exec "$@" 9>>"$0"`, provider}, plan)...)
		require.NoError(t, os.Chmod(provider, 0o644))
		requireCause(b, `has no execute bit \(mode 0644\); run chmod`, plan...)
		require.NoError(t, os.Chmod(provider, 0o755))
	}
}

func TestTheFullStderrStillReachesTheHost(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	plugin := b.Script("plugin", "seq 100000 >&2; printf 'no newline' >&2; exit 1")
	r := b.Run(harness.Shim(t), plugin)
	require.True(t, b.Run(plugin).Stderr == r.Stderr)
	require.Regexp(t, `^shim: plugin exited with status 1 before its handshake, saying: 1 … no newline; [^|\n]*\n$`,
		r.Stdout)
}

func TestASilentProviderIsNamedBeforeTheHostGivesUp(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf, _ := withProvider(b, "#!/bin/sh\necho waiting for a token >&2; exec sleep 170")
	shim, realWait := impatientShim(b, "handshakeTimeout")
	var hostDefaults plugin.ClientConfig
	plugin.NewClient(&hostDefaults) // fills them in
	require.Less(t, realWait, hostDefaults.StartTimeout)

	host := b.Start(shim, "run", "--", tf, "plan", "-no-color")
	require.Regexp(t, `^shim: \S+ has printed no handshake after 5 s .*: it is .*, having run for .* `+
		`last said: waiting for a token\nshim: hint: .*\n$`, awaitHint(t, host))
	require.Never(t, func() bool { return !harness.Alive(host.Process.Pid) }, time.Second, 100*time.Millisecond,
		"the plugin is left running, so its host still waits")
}

// doomed initialises a provider that runs prelude first, and then waits in
// mid-run to read the named pipe "input".
func doomed(b *harness.Box, prelude string) (tf string) {
	tf, _ = withProvider(b, "#!/bin/sh\n"+prelude+"\necho $$ >pid\nexec "+realProvider(b.T))
	b.Write("main.tf", `data "local_file" "input" { filename = "input" }`)
	b.Must("mkfifo", "input")
	return tf
}

func TestADeathInMidRunIsReportedBesideIntactJSON(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	host := b.Start(b.Shim(nil, doomed(b, ""), "plan", "-json")...)
	b.Must("sh", "-c", "exec 3>input; kill -KILL $(cat pid)")
	var line string
	for !strings.Contains(line, `"@level":"error"`) {
		line = host.Line()
		require.True(t, json.Valid([]byte(line)), line)
	}
	// The host words it by what it notices first, the closed socket or the exit.
	require.Regexp(t, "Plugin did not respond|Request cancelled", line)
	require.Equal(t, 1, host.Status())
	require.Regexp(t, `^shim: terraform-provider-local_v2.3.0 was killed by SIGKILL while in use\nshim: hint: .*\n$`,
		host.Errors.String())
}

// A host may kill the wrapper as soon as a connection ends.
func TestAStackTraceIsPassedOnBeforeTheConnectionEnds(t *testing.T) {
	t.Parallel()
	wrapper, plugin := harness.New(t, 150).Wrap(nil)
	conn := dial(t, plugin.Address)
	_, err := conn.Write([]byte{1})
	require.NoError(t, err)
	_, err = conn.Read(make([]byte, 1))
	require.NoError(t, err)

	require.NoError(t, syscall.Kill(plugin.Pid, syscall.SIGQUIT))
	_, err = io.ReadAll(conn)
	require.NoError(t, err)
	_ = wrapper.Process.Kill() // it may have ended already
	wrapper.Status()
	require.Regexp(t, `(?s)^SIGQUIT: quit\n.*main\.plugin\(.*\n(gs|fault) +0x\w+\n([^\n]*crashed on SIGQUIT[^\n]*\n)?$`,
		wrapper.Errors.String(), "from its first line to the last register")
}

// memoryCgroup makes a small cgroup below the test's own.
func memoryCgroup(t *testing.T) string {
	for line := range strings.Lines(readFile(t, "/proc/self/cgroup")) {
		_, entry, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, path, _ := strings.Cut(entry, ":")
		limit, ok := map[string]string{"memory": "memory.limit_in_bytes", "": "memory.max"}[controller]
		dir := filepath.Join("/sys/fs/cgroup", controller, path, fmt.Sprint("shim-test-", os.Getpid()))
		if ok && os.Mkdir(dir, 0o755) == nil {
			t.Cleanup(func() { harness.Eventually(t, "the cgroup stays busy", func() bool { return os.Remove(dir) == nil }) })
			if exists(dir+"/"+limit)() && os.WriteFile(dir+"/"+limit, []byte("400M"), 0) == nil {
				return dir
			}
		}
	}
	harness.Skip(t, "%s", "can't make a memory cgroup")
	return ""
}

// This test is not parallel. Cgroup v2 counts the kill in the tests' own cgroup too,
// so another test's SIGKILL would be put down to the out-of-memory killer.
func TestTheOutOfMemoryKillerIsNamed(t *testing.T) {
	b := harness.New(t, 150)
	plan := b.Shim(nil, doomed(b, "echo 1000 >/proc/self/oom_score_adj"), "plan")
	host := b.Start(append([]string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, memoryCgroup(t)}, plan...)...)
	b.Run("sh", "-c", "head -c 4G /dev/zero >input")
	require.Equal(t, 1, host.Status())
	require.Regexp(t, `^shim: \S+ was killed by the out-of-memory killer .*\n`+
		`shim: hint: raise the memory limit: only 1 copy of hashicorp/local was running`, host.Errors.String())
}

// This test is not parallel, for the same reason. Each alias is chosen by the kernel in turn.
func TestAliasesThatRunOutOfMemoryAreCountedAndNamedOnce(t *testing.T) {
	b, tf := harness.New(t, 150), harness.NewTerraform(t)
	const hog = `echo 1000 >/proc/$PPID/oom_score_adj; : >$PPID.ready; until [ "$(ls *.ready | wc -l)" = 3 ]; ` +
		`do sleep 0.05; done; head -c 4G /dev/zero >/proc/$$/fd/1`
	b.InitWith(tf, aliases(3, hog), "external")
	r := b.Run(append([]string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, memoryCgroup(t)},
		b.Shim(nil, tf, "plan")...)...)
	require.Equal(t, 1, strings.Count(r.Stderr, "out-of-memory killer"), r.Stderr)
	require.Contains(t, r.Stderr,
		"use fewer provider aliases, each of which is a process: 3 copies of hashicorp/external were running")
	require.NotContains(t, r.Stderr, "parallelism")
}

func TestAProviderThatNeverAnswersIsNamedOnce(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	mute := b.Script("mute", "echo waiting for a lock >&2; exec "+harness.Fake(t)+" -mute")
	shim, _ := impatientShim(b, "answerTimeout")
	host := []string{shim, "run", "--host", "fake", "--", harness.Fake(t), "host"}
	healthy := b.Start(append(host, "-hold", harness.Fake(t))...)
	healthy.Line() // the wrapper's pid
	healthy.Plugin()
	require.Equal(t, "ok", healthy.Line(), "it has answered, and is silent from then on")
	require.Regexp(t, `^waiting for a lock\nshim: mute printed its handshake, but has not answered its host `+
		`after 5 s: it is .* last said: waiting for a lock\nshim: hint: .*\n$`,
		awaitHint(t, b.Start(append(host, mute)...)))
	require.Empty(t, healthy.Errors.String())
}

// The hosts give up after 20 s, and then say only that the plugin did not respond. Only a real wait shows that shim
// speaks first.
func TestAProviderThatNeverAnswersIsNamedBeforeARealHostGivesUp(t *testing.T) {
	t.Parallel()
	harness.EachHost(t, func(t *testing.T, host string) {
		b := harness.New(t, 150)
		b.Script("mirror"+providerFile, "echo waiting for a lock >&2; exec "+harness.Fake(t)+" -mute")
		b.Init(host, harness.Require("local")+harness.LocalFile, b.Path("mirror"))
		r := b.Run(b.Shim(nil, host, "validate", "-no-color")...)
		require.Equal(t, 1, r.Status)
		require.Regexp(t, `^shim: terraform-provider-local_v2.3.0 printed its handshake, but has not answered its host `+
			`after 15 s: .* last said: waiting for a lock\nshim: hint: `, r.Stderr)
		require.Equal(t, 1, strings.Count(r.Stderr, "has not answered"), r.Stderr)
	})
}

// underMusl returns a real glibc program that names musl's loader, as if a link had put that in glibc's place.
func underMusl(t *testing.T) string {
	loaders, _ := filepath.Glob("/lib/ld-musl-*.so.1")
	if len(loaders) == 0 {
		harness.Skip(t, "%s is not installed", "musl")
	}
	glibc := executable.Inspect("/bin/true").Loader
	return patched(t, glibc, loaders[0]+strings.Repeat("\x00", len(glibc)-len(loaders[0])))
}

func TestAGlibcBuildUnderMuslIsQuotedUpToTheCause(t *testing.T) {
	t.Parallel()
	const cause = `exited with status 127 before its handshake, saying: ` +
		`Error relocating terraform-provider-local_v2.3.0: \w+: symbol not found; .*musl.*glibc`
	b := harness.New(t, 150)
	b.Setenv("TF_DATA_DIR=" + b.Mkdir(strings.Repeat("a long name/", 25)))
	tf, _ := withProvider(b, underMusl(t))
	requireCause(b, cause, b.Shim(nil, tf, "plan", "-no-color")...)
	plugin := doctor(b, 1).Plugins[0]
	require.Regexp(t, cause, plugin.Detail+"; "+plugin.Remedy)
}

// On WSL's drvfs and on vboxsf, every new directory has the owner and the mode that the mount gives it.
func TestATmpdirThatFixesOwnerAndModeIsNamedAtAnyLength(t *testing.T) {
	t.Parallel()
	for _, length := range []int{40, 150} {
		b := harness.NewAs(t, harness.UserID, length)
		for _, dir := range []string{b.Mkdir(fmt.Sprint(b.Tmp, "/shim-", b.UID)), b.Tmp} {
			require.NoError(t, os.Chmod(dir, 0o777))
			require.NoError(t, os.Chown(dir, harness.StrangerID, harness.StrangerID))
		}
		tf := terraform(b, harness.LocalFile)
		r := b.Must(b.Shim(flags("--shared-tmp=false"), tf, "validate")...)
		require.Regexp(t, `^shim: warning: temp files go to \S+ instead \(TMPDIR: shim-\d+ is not this user's alone\)\n`+
			`shim: hint: .*a file system that keeps owners and modes\n$`, r.Stderr, length)
	}
}

func TestACopyOfTerraformInAProvidersPlaceIsQuoted(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf, _ := withProvider(b, readFile(t, harness.Tool(t, "terraform=0.11.14")+"/bin/terraform"))
	requireCause(b, `exited with status 127 before its handshake, saying: Usage: terraform`,
		b.Shim(nil, tf, "plan", "-no-color")...)
}

func TestDoctorWarnsOfZombies(t *testing.T) {
	t.Parallel()
	b, shim := harness.New(t, 40), harness.Shim(t)
	job := b.Script("job", shim+
		` run --follow true; until grep -qs '(shim) Z 1' /proc/[0-9]*/stat; do sleep 0.05; done; `+shim+" doctor")
	r := b.Must(harness.Need(t, "unshare"), "-rpf", "--mount-proc", harness.Fake(t), "init", job)
	require.Regexp(t, `warn +zombies +process 1 collects no orphans.*\n +hint: .*--init, or shareProcessNamespace`,
		r.Stdout)
}

func TestAllIsSilentWhenAllIsWell(t *testing.T) {
	t.Parallel()
	b := harness.New(t, 150)
	tf := terraform(b, harness.LocalFile+`output "o" { value = local_file.hello.content }`)
	require.Empty(t, b.Must(b.Shim(nil, append([]string{tf}, apply...)...)...).Stderr)
	require.Equal(t, harness.Result{Stdout: "hello"}, b.Must(b.Shim(nil, tf, "output", "-raw", "o")...))
	require.Empty(t, b.Must(fakeHost(b, nil, harness.Fake(t))...).Stderr, "the fake host ends its plugin with SIGKILL")
}
