package diagnose

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestLastWords(t *testing.T) {
	for output, want := range map[string]string{
		"":                                    "",
		"one\ntwo\r\n\nthree":                 "two three",
		"log\npanic: x\n\ngoroutine 1\n":      "panic: x",
		"log\npanic: x\ndetail":               "panic: x",
		strings.Repeat("a", 299) + "\nlast\n": "last",
		strings.Repeat("é", 9000):             strings.Repeat("é", maxWords) + "…",
		`{"@level":"error","@message":"plugin init error","error":"bind"}`: "plugin init error: bind",
	} {
		var w LastWords
		w.Add([]byte(output))
		require.Equal(t, want, w.String())
	}
}

func FuzzLastWords(f *testing.F) {
	f.Add([]byte("a\npanic: b\nc"), 3)
	f.Fuzz(func(t *testing.T, output []byte, cut int) {
		var whole, parts LastWords
		cut = min(max(cut, 0), len(output))
		whole.Add(output)
		parts.Add(output[:cut])
		parts.Add(output[cut:])
		require.Equal(t, whole.String(), parts.String())
		require.LessOrEqual(t, utf8.RuneCountInString(whole.String()), maxWords+1)
	})
}

func FuzzInspect(f *testing.F) {
	for _, seed := range []string{"", "#!", "#!\t/bin/sh -e\n", "\x7fELF\x02\x01\x01", "<html>"} {
		f.Add([]byte(seed))
	}
	path := f.TempDir() + "/file"
	f.Fuzz(func(t *testing.T, content []byte) {
		require.NoError(t, os.WriteFile(path, content, 0o700))
		file := Inspect(path)
		require.NotEmpty(t, file.Format)
		require.Equal(t, strings.HasPrefix(string(content), "#!"), file.Format == Script)
	})
}

func TestWithoutEvidenceOnlyFactsAreGiven(t *testing.T) {
	sound := File{Path: "/p", Mode: 0o755, Format: ELF}
	require.EqualError(t, CantStart(sound, unix.ENOMEM), "/p could not be started: cannot allocate memory")
	require.EqualError(t, CantStart(sound, unix.ENOENT), "/p could not be started: no such file or directory")
	require.NotContains(t, Killed(Exit{File: sound, Status: syscall.WaitStatus(unix.SIGKILL)}).Error(), "memory")
	require.NotContains(t, Killed(Exit{File: sound, Status: syscall.WaitStatus(unix.SIGBUS), OOMKills: 1}).Error(), "memory")
	require.Nil(t, WrongVersion("p", "5", ""))
	require.Nil(t, WrongVersion("p", "05", "6, 5"))
}

func TestMuslsComplaintIsRead(t *testing.T) {
	var w LastWords
	w.Add([]byte("Error loading shared library libz.so.1: No such file or directory (needed by p)\nError relocating p: x: symbol not found\n"))
	require.ErrorContains(t, EndedEarly(Exit{Status: 127 << 8, LastWords: w.String()}), "needs the shared library libz.so.1")
}

// These policies belong to kernels other than the one that runs the tests.
func TestEachPolicyHasItsRemedy(t *testing.T) {
	require.ErrorContains(t, NoNamespaces(Policy{AppArmorRestrictUserns: "1", Seccomp: true}, unix.EACCES), "kernel.apparmor_restrict_unprivileged_userns=0")
	require.ErrorContains(t, NoNamespaces(Policy{UnprivilegedUsernsClone: "0"}, unix.EPERM), "kernel.unprivileged_userns_clone=1")
	require.ErrorContains(t, NoNamespaces(Policy{MaxNetNamespaces: "0"}, unix.ENOSPC), "user.max_net_namespaces")
	require.ErrorContains(t, NoPtrace(Policy{PtraceScope: "2"}, unix.EPERM), "kernel.yama.ptrace_scope=1")
}
