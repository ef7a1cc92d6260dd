package launch

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/hosts"
	"github.com/plugin-shim/plugin-shim/internal/launch/options"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// This file has the choices that follow from a Spec.

// Plugin returns who the plugin is, as far as the host's name for its file tells.
func (s *Spec) Plugin() hosts.PluginID { return hosts.Identify(s.Cmd.Path) }

// Arguments returns the plugin's arguments, without its own name.
func (s *Spec) Arguments() []string { return s.Cmd.Args[min(1, len(s.Cmd.Args)):] }

// OnlyDescribes reports whether the plugin is run as a plain command, with no handshake, to answer Packer's question.
func (s *Spec) OnlyDescribes() bool { return hosts.IsDescribe(s.Cmd.Path, s.Cmd.Args) }

// Expected returns what the host expects of the plugin's first line.
func (s *Spec) Expected() Expected {
	expected := Expected{
		None: s.OnlyDescribes(), Timeout: s.HandshakeTimeout,
		ThreeFields: hosts.ForPacker(s.Env), BreaksTLS: hosts.BreaksTLS(s.Env),
	}
	if hosts.ForGoPlugin(s.Env) {
		expected.Core, expected.Versions = "1", environ.Get(s.Env, hosts.Versions)
	}
	return expected
}

// Tmp is which TMPDIR a plugin gets.
type Tmp int

// The kinds of TMPDIR.
const (
	Private      Tmp = iota // a short directory of its own
	KeepIfUsable            // the host's, untouched, or else Private
	Shared                  // the host's, under a short name
	Tmpfs                   // a file system of its own, which its sandbox makes
)

// Tmp chooses the plugin's TMPDIR.
func (s *Spec) Tmp() Tmp {
	hostTmp := environ.Get(s.Cmd.Env, "TMPDIR")
	_, _, isOwn := shortdir.PrivateBase(hostTmp, s.Plugin().Identity())
	switch {
	case s.Tmpfs:
		return Tmpfs
	case s.SharedTmp == options.On, s.KeepOrphans:
		return Shared
	case s.Host.Nested && s.NeedsOwnTmp && isOwn:
		return Shared // the outer wrapper has made it
	case s.SharedTmp == options.Off, s.NeedsOwnTmp:
		return Private
	case s.Host.Nested && s.Dir == "":
		return Shared // the outer wrapper has chosen it
	case hosts.ForPacker(s.Cmd.Env), s.OnlyDescribes():
		return Shared // Packer's provisioners hand files to each other there
	case s.MayKeepTmp && s.Dir == "" && !shortdir.IsSubstitute(hostTmp):
		return KeepIfUsable
	}
	return Private
}

// TmpRequest says where to look for the plugin's directory.
func (s *Spec) TmpRequest() shortdir.Request {
	env := s.Cmd.Env
	return shortdir.Request{
		TmpDir: environ.Get(env, "TMPDIR"), RunTmpDir: s.RunTmpDir, RuntimeDir: environ.Get(env, "XDG_RUNTIME_DIR"),
		Dir: s.Dir, Lasting: s.KeepOrphans, Isolated: s.Sandbox != nil, Group: environ.Get(env, hosts.SocketGroup) != "",
	}
}

// SocketDir returns the directory that the host or an outer wrapper has chosen for the plugin's socket, or "".
func (s *Spec) SocketDir() string {
	switch {
	case !s.NeedsOwnTmp:
		return environ.Get(s.Env, hosts.SocketDir)
	case s.Tmp() == Shared && s.SharedTmp != options.On:
		return environ.Get(s.Cmd.Env, "TMPDIR")
	}
	return "" // a confined plugin could not write there
}

// isDirect reports whether the host is to dial the plugin itself. An outer wrapper relays already, perhaps from
// another network namespace.
func (s *Spec) isDirect() bool {
	return s.Transport == options.Direct || s.Transport == "" && s.Host.Nested
}

// isRelayed reports whether the host is to dial a relay.
func (s *Spec) isRelayed() bool { return !s.isDirect() && !s.OnlyDescribes() }

// InPlace reports whether the plugin is executed in place of this process, with no relay.
func (s *Spec) InPlace() bool {
	return s.KeepOrphans || s.Host.Nested && s.isDirect() && s.Sandbox == nil && s.Tmp() == Shared
}

// CommandLine returns what to execute: the plugin, or the user's wrapper before it.
func (s *Spec) CommandLine() (path string, args []string) {
	switch {
	case len(s.Wrapper) > 0:
		return s.Wrapper[0], slices.Concat(s.Wrapper, []string{environ.AsPath(s.Path)}, s.Arguments())
	case len(s.Cmd.Args) == 0:
		return s.Path, []string{s.Cmd.Path}
	}
	return s.Path, s.Cmd.Args
}

// Subject returns the file that a failure is about, and the program that starts that file, if it is not executed
// itself. The host's command may be a shell or a sandbox that starts the plugin.
func (s *Spec) Subject() (file, through string) {
	file = s.Cmd.Path
	isPlugin := func(arg string) bool {
		if !hosts.Identify(arg).HasUsualName() {
			return false
		}
		info, err := os.Stat(paths.From(s.Cmd.Dir, arg))
		return err == nil && info.Mode().IsRegular()
	}
	if i := slices.IndexFunc(s.Arguments(), isPlugin); i >= 0 && !s.Plugin().HasUsualName() {
		file, through = s.Arguments()[i], s.Plugin().File
	}
	if len(s.Wrapper) > 0 {
		through = filepath.Base(s.Wrapper[0])
	}
	return file, through
}

// Name is the plugin's, for messages.
func (s *Spec) Name() string {
	file, _ := s.Subject()
	return filepath.Base(file)
}

// PipeMark is the signal (F_SETSIG) of the pipes that a plugin gets. Without O_ASYNC
// it is never sent, so it can serve as a mark. A variable would reach the plugin too.
const PipeMark = 61

// IsNested reports whether this process's output goes to a wrapper or a Go host,
// as it does when a user's wrapper script calls shim.
func IsNested() bool {
	stdout, _ := unix.FcntlInt(1, unix.F_GETSIG, 0)
	stderr, _ := unix.FcntlInt(2, unix.F_GETSIG, 0)
	return stdout == PipeMark || stderr == PipeMark
}
