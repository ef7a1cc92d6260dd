package explain

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugin-shim/plugin-shim/internal/launch"
	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// follow returns an Observer, and what that tells.
func follow(t *testing.T, expected launch.Expected) (*Observer, chan error) {
	told := make(chan error, 1)
	w := &Observer{}
	w.follow("/missing/plugin", expected, func(err error) { told <- err })
	t.Cleanup(w.stopWaiting)
	return w, told
}

func TestAnExitInMidRunIsExplainedByItsLastTellingLine(t *testing.T) {
	crash := func(status int, output ...string) error {
		w, told := follow(t, launch.Expected{Timeout: time.Hour})
		require.NoError(t, w.Announced(launch.Handshake{Core: "1"}))
		for _, chunk := range output {
			w.RecordOutput([]byte(chunk), true)
		}
		require.NoError(t, w.Exited(syscall.WaitStatus(status<<8), launch.Crashed))
		close(told)
		return <-told
	}
	noise := strings.Repeat("[ERROR] an earlier error\n", 1000)
	err := crash(1, noise, `{"@level":"info","@mess`, `age":"no vm manager"}`+"\n", "[DEBUG] closing\n")
	require.ErrorContains(t, err, "plugin exited with status 1 while in use, saying: no vm manager;")
	require.ErrorContains(t, crash(3), "plugin exited with status 3 while in use, and shim could not see why;")
	require.NoError(t, crash(130), "the host reports Ctrl-C")
}

// crashAfter returns what is told of a plugin that prints this after its handshake, in chunks of a size, and exits.
func crashAfter(t *testing.T, status int, stderr, stdout string, size int) error {
	w, told := follow(t, launch.Expected{Timeout: time.Hour})
	w.RecordOutput([]byte("a banner\n"+goPluginsStart), true)
	require.NoError(t, w.Announced(launch.Handshake{Core: "1"}))
	w.Answered(nil)
	for chunk := range slices.Chunk([]byte(stderr), size) {
		w.RecordOutput(chunk, true)
	}
	w.RecordOutput([]byte(stdout), false)
	require.NoError(t, w.Exited(syscall.WaitStatus(status<<8), launch.Crashed))
	close(told)
	return <-told
}

const goPluginsStart = `{"@level":"info","@message":"configuring server automatic mTLS"}
{"@level":"debug","@message":"plugin address","address":"/tmp/plugin1","network":"unix"}
2017/02/17 16:27:22 [DEBUG] plugin: plugin address: unix /tmp/plugin1
`

func TestOnlyWhatMayBeTheReasonIsQuoted(t *testing.T) {
	for _, c := range []struct{ stderr, stdout, want string }{
		{"", "", "could not see why"},
		{goPluginsStart + "[TRACE] calling downstream\n", "", "could not see why"},
		{strings.Repeat("[TRACE] calling downstream\n", 1000), "", "could not see why"},
		{goPluginsStart, "no licence\n", "saying: no licence;"},
		{"[INFO] reading\n", "no licence\n", "saying: no licence;"},
		{"no licence\n", "progress\n", "saying: no licence;"},
		{"[ERROR] the plugin address is taken\n", "", "the plugin address is taken;"},
	} {
		require.ErrorContains(t, crashAfter(t, 1, c.stderr, c.stdout, 100), c.want)
	}
	w, _ := follow(t, launch.Expected{Timeout: time.Hour})
	w.RecordOutput([]byte(goPluginsStart), true)
	require.Empty(t, w.evidence(1<<8).LastWords, "before the handshake")
}

func TestASignalThatGoHasCaughtIsNamed(t *testing.T) {
	trace := strings.Repeat("\ngoroutine 1 [select]:\nmain.main()\n", 300)
	for heading, want := range map[string]string{
		"SIGILL: illegal instruction\nPC=0x4a1b20 m=0 sigcode=2\n":                    "SIGILL",
		"an unfinished lineSIGABRT: abort\nPC=0x4a1b20 m=0 sigcode=0\n":               "SIGABRT",
		"fatal error: fault\n[signal SIGBUS: bus error code=0x2 addr=0x7f pc=0x4a]\n": "SIGBUS",
		"panic: runtime error: nil pointer\n[signal SIGSEGV: segmentation violation]": "",
		"SIGNS: of trouble\nPC=0x0\npanic: no":                                        "",
	} {
		for _, size := range []int{1, 7, 64 << 10} {
			err := crashAfter(t, 2, "[INFO] reading\n"+heading+trace, "", size)
			if want == "" {
				require.NoError(t, err, "the host shows a panic")
			} else {
				require.ErrorContains(t, err, "plugin crashed on "+want+" while in use;")
			}
		}
	}
}

func FuzzSignalOfGoCrash(f *testing.F) {
	f.Add([]byte("SIGILL: illegal instruction\nPC=0x1"))
	f.Add([]byte("fatal error: fault\n[signal SIGBUS: bus error"))
	f.Fuzz(func(t *testing.T, stderr []byte) {
		if name := signalOfGoCrash(stderr); name != "" {
			require.Regexp(t, "^SIG[A-Z0-9]+$", name)
			require.Contains(t, string(stderr), name+": ")
		}
	})
}

func TestAPluginWithoutAHandshakeIsNamed(t *testing.T) {
	_, told := follow(t, launch.Expected{Timeout: time.Millisecond})
	require.ErrorIs(t, <-told, finding.ErrNoHandshake)
}

func TestOnlyAnObsoleteHandshakeIsRefused(t *testing.T) {
	w, told := follow(t, launch.Expected{Timeout: time.Hour, Versions: "5,6"})
	require.ErrorContains(t, w.Announced(launch.Handshake{App: "5"}), "too old")
	require.NoError(t, w.Announced(launch.Handshake{Core: "1", App: "4"}))
	require.ErrorContains(t, <-told, "speaks plugin protocol 4")
}

func TestOnlyATLSAlertIsARefusal(t *testing.T) {
	w, told := follow(t, launch.Expected{Timeout: time.Hour, BreaksTLS: true})
	require.False(t, w.Answered([]byte{22, 3, 3, 0, 2, 2, 40}))
	require.True(t, w.Answered([]byte{21, 3, 3, 0, 2, 2, 40}))
	require.ErrorContains(t, <-told, "(alert 40), and GODEBUG")
}
