package explain

import (
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

func TestLastWords(t *testing.T) {
	long := strings.Repeat("Some more of the usage text.\n", 20)
	for _, c := range []struct{ output, want string }{
		{"", ""},
		{"one\ntwo\r\n\nthree", "one two three"},
		{"log\npanic: x\n\ngoroutine 1\n", "panic: x"},
		{"log\npanic: x\ndetail", "panic: x"},
		{"runtime: out of memory\nfatal error: out of memory\n\nruntime stack:\n", "fatal error: out of memory"},
		{"SIGILL: illegal instruction\nPC=0x1\n" + long, "SIGILL: illegal instruction"},
		{
			"thread 'main' panicked at src/main.rs:2:5:\nno token\nnote: run with\n",
			"thread 'main' panicked at src/main.rs:2:5: no token",
		},
		{"Exception in thread \"main\" java.lang.Error: x\n\tat A.main\n", `Exception in thread "main" java.lang.Error: x`},
		{
			"Traceback (most recent call last):\n  File \"p\"\n    f()\nKeyError: 'T'\n",
			"Traceback (most recent call last): KeyError: 'T'",
		},
		{"2026/01/02 [ERROR] no licence\n[DEBUG] a\nlevel=info msg=b\n", "2026/01/02 [ERROR] no licence"},
		{long + "[ERROR] no licence\n" + long + "bye\n", "[ERROR] no licence … bye"},
		{"unknown flag -x\nUsage:\n  -a\n" + long, "unknown flag -x … Some more of the usage text."},
		{
			"Error: 2 errors occurred:\n\t* no licence\n\t* no token\n\n",
			"Error: 2 errors occurred: * no licence * no token",
		},
		{"[ERROR] no licence\n" + long + "[ERROR] exit status 1\n", "[ERROR] no licence … [ERROR] exit status 1"},
		{"[ERROR] no cache\n" + long + "[ERROR] no licence\nbye\n", "[ERROR] no cache … [ERROR] no licence … bye"},
		{`{"level":"error","err":"no licence","msg":"failed"}`, "failed: no licence"},
		{"thread 'worker' started\n[ERROR] no licence\n", "thread 'worker' started [ERROR] no licence"},
		{"cannot read the [info] section\n12:00 main [DEBUG] bye\n", "cannot read the [info] section"},
		{"[DEBUG] a\n[DEBUG] b\n", "[DEBUG] b"},
		{strings.Repeat("é", 9000), strings.Repeat("é", maxWords) + "…"},
		{
			`{"@level":"error","@message":"plugin init error","error":"bind"}` + "\n" + `{"@level":"debug","@message":"bye"}`,
			"plugin init error: bind",
		},
	} {
		var w lastWords
		w.Add([]byte(c.output))
		require.Equal(t, c.want, w.String())
	}
}

func TestLogLinesDoNotHideWhatStdoutSays(t *testing.T) {
	const debug = "2026/01/02 06:35:36 [DEBUG] plugin: waiting for all plugin processes to complete...\n"
	usage := "Usage: terraform [-help] <command>\n" + strings.Repeat("Some more text.\n    apply    Builds\n", 30)
	for _, c := range []struct{ stderr, stdout, want string }{
		{debug, usage, "Usage: terraform"},
		{"[WARN] no configuration\n" + debug, usage, "Usage: terraform"},
		{`{"@level":"info","@message":"bye"}`, "no licence", "no licence"},
		{"", "[DEBUG] a", "[DEBUG] a"},
		{debug, "[DEBUG] a", debug[:20]},
		{"[WARN] no configuration", "", "[WARN] no configuration"},
		{debug + "no licence", usage, "no licence"},
		{"panic: [info] x\n", usage, "panic: "},
	} {
		w := &Observer{}
		w.follow("/plugin", launch.Expected{None: true}, nil)
		w.RecordOutput([]byte(c.stderr), true)
		w.RecordOutput([]byte(c.stdout), false)
		require.Contains(t, w.evidence(1<<8).LastWords, c.want)
	}
}

func FuzzLastWords(f *testing.F) {
	f.Add([]byte("a\npanic: b\nc"), 3)
	f.Add([]byte("Error relocating /dir/p: x\n/dir/p/p"), 20)
	f.Fuzz(func(t *testing.T, output []byte, cut int) {
		whole, parts := lastWords{File: "/dir/p"}, lastWords{File: "/dir/p"}
		cut = min(max(cut, 0), len(output))
		whole.Add(output)
		parts.Add(output[:cut])
		parts.Add(output[cut:])
		require.Equal(t, whole.String(), parts.String())
		require.LessOrEqual(t, utf8.RuneCountInString(whole.String()), maxWords+1)
	})
}

func TestWithoutEvidenceOnlyFactsAreGiven(t *testing.T) {
	sound := executable.File{Path: "/p", Mode: 0o755, Format: executable.ELF}
	require.EqualError(t, executable.CantStart(sound, unix.ENOMEM), "/p could not be started: cannot allocate memory")
	require.EqualError(t, executable.CantStart(sound, unix.ENOENT), "/p could not be started: no such file or directory")
	require.NotContains(t, crashed(exit{File: sound, Status: syscall.WaitStatus(unix.SIGKILL)}).Error(), "memory")
	require.NotContains(t, crashed(exit{File: sound, Status: syscall.WaitStatus(unix.SIGBUS), OOMKills: 1}).Error(),
		"memory")
	require.Nil(t, WrongVersion("p", "5", ""))
	require.Nil(t, WrongVersion("p", "05", "6, 5"))
}

func TestMuslsComplaintIsRead(t *testing.T) {
	var w lastWords
	w.Add([]byte("Error loading shared library libz.so.1: No such file or directory (needed by p)\n"))
	w.Add([]byte("Error relocating p: x: symbol not found\n"))
	explain := func(words string) error { return endedEarly(exit{Status: 127 << 8, LastWords: words}) }
	require.ErrorContains(t, explain(w.String()), "needs the shared library libz.so.1")
	for _, library := range []string{"ld-linux-x86-64.so.2", "libresolv.so.2"} {
		words := "Error loading shared library " + library + ": No such file or directory (needed by p)"
		require.ErrorContains(t, explain(words), words+"; that is musl's loader")
	}
}

func TestAQuotationGivesThePluginsFileWithoutItsDirectory(t *testing.T) {
	dir := "/my work/" + strings.Repeat("deep/", 80) + "linux_amd64"
	const otherPaths = "no /etc/plugin/config, /etc/plugin.conf or /tmp/plugin1"
	for _, c := range []struct{ line, want string }{
		{dir + "/plugin: line 1: jq: not found", "plugin: line 1: jq: not found"},
		{"Error relocating " + dir + "/plugin: x: symbol not found", "Error relocating plugin: x: symbol not found"},
		{"can't open '.terraform/providers/plugin' (needed by /cache/plugin)", "can't open 'plugin' (needed by plugin)"},
		{`{"@level":"error","@message":"bad licence in ` + dir + `/plugin"}`, "bad licence in plugin"},
		{otherPaths, otherPaths},
	} {
		w := &Observer{}
		w.follow(dir+"/plugin", launch.Expected{None: true}, nil)
		w.RecordOutput([]byte(c.line), true)
		require.Equal(t, c.want, w.evidence(1<<8).LastWords, "before the handshake")
		require.NoError(t, w.Announced(launch.Handshake{Core: "1"}))
		w.RecordOutput([]byte(c.line), true)
		require.Equal(t, c.want, w.evidence(1<<8).LastWords, "in mid-run")
	}
}

func TestASilentPluginsStateFollowsTheEvidence(t *testing.T) {
	for want, a := range map[string]activity{
		"is running, having run for 50.0 s": {Known: true, CPU: 50 * time.Second, Runnable: time.Second},
		"is starved of CPU":                 {Known: true, CPU: 2 * time.Second, Runnable: 50 * time.Second},
		"is starved of memory": {
			Known: true, InKernel: true, Pressure: pressure{Of: "the cgroup", Memory: 60},
		},
		"is waiting for a disk":                       {Known: true, InKernel: true},
		"the machine is 3% for CPU and 0% for memory": {Known: true, Pressure: pressure{Of: "the machine", CPU: 3}},
		"60 s); check what it is waiting for":         {},
	} {
		require.ErrorContains(t, silent("p", 55*time.Second, a, ""), want)
	}
}

func TestTheTaskLimitIsNamed(t *testing.T) {
	e := exit{
		Status: 2 << 8, LastWords: "runtime: failed to create new OS thread (have 3 already; errno=11)",
		Tasks: proc.TaskLimits{User: 120, Cgroup: 64},
	}
	require.ErrorContains(t, endedEarly(e), "ulimit -u is 120, and the cgroup's pids.max is 64")
}
