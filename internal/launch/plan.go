package launch

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/launch/channel"
	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/launch/plugins"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
	"github.com/plugin-shim/plugin-shim/internal/sys/environ"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Request is a host's request to start a plugin, with the settings that apply to it.
type Request struct {
	Plugin  plugins.Plugin
	File    string // as the host named it
	Path    string // what to execute for it
	Args    []string
	WorkDir string
	HostEnv []string // the variables that the host gave it
	Env     []string // those that it gets

	// The flags of the same names.
	Wrapper               []string
	Transport             Transport
	Dir                   string
	SharedTmp, PrivateTmp bool // --shared-tmp, and --shared-tmp=false
	KeepOrphans           bool

	// Nested says that a wrapper or a Go host already stands before the plugin.
	Nested bool
	// MayKeepTmp says that a usable TMPDIR is to be left as it is, as `shim run` does without isolation.
	MayKeepTmp bool
	RunTmpDir  string // the real path of the run's TMPDIR

	// What its sandbox does.
	Tmpfs, Isolated, Confined bool
	// NeedsOwnTmp is for a plugin that is confined, or audited to be.
	NeedsOwnTmp bool
}

// Plan works out the Spec for a request. Its Keeper is left to the caller.
func Plan(r Request) Spec {
	s := Spec{Path: r.Path, Args: r.Args, Env: r.Env, File: r.File, Identity: r.Plugin.Identity(), Confined: r.Confined}
	if len(s.Args) == 0 {
		s.Args = []string{r.File}
	}
	s.Handshake = handshake.Expected{
		None: plugins.IsDescribe(r.File, r.Args), Timeout: handshakeTimeout,
		ThreeFields: plugins.ForPacker(r.Env), BreaksTLS: plugins.BreaksTLS(r.Env),
	}
	if plugins.ForGoPlugin(r.Env) {
		s.Handshake.Core, s.Handshake.Versions = "1", environ.Get(r.Env, plugins.Versions)
	}
	s.chooseTmp(r)
	s.chooseRelay(r)
	s.chooseCommand(r)
	return s
}

func (s *Spec) chooseTmp(r Request) {
	hostTmp := environ.Get(r.HostEnv, "TMPDIR")
	_, _, isOwn := shortdir.PrivateBase(hostTmp, s.Identity)
	switch {
	case r.Tmpfs:
		s.Tmp = Tmpfs
	case r.SharedTmp, r.KeepOrphans:
		s.Tmp = Shared
	case r.Nested && r.NeedsOwnTmp && isOwn:
		s.Tmp, s.SocketDir = Shared, hostTmp // the outer wrapper has made it
	case r.PrivateTmp, r.NeedsOwnTmp:
		s.Tmp = Private
	case r.Nested && r.Dir == "":
		s.Tmp = Shared // the outer wrapper has chosen it
	case plugins.ForPacker(r.HostEnv), s.Handshake.None:
		s.Tmp = Shared // Packer's provisioners hand files to each other there
	case r.MayKeepTmp && r.Dir == "" && !shortdir.IsSubstitute(hostTmp):
		s.Tmp = KeepIfUsable
	}
	s.TmpRequest = shortdir.Request{
		TmpDir: hostTmp, RunTmpDir: r.RunTmpDir, RuntimeDir: environ.Get(r.HostEnv, "XDG_RUNTIME_DIR"), Dir: r.Dir,
		Lasting: r.KeepOrphans, Isolated: r.Isolated, Group: environ.Get(r.HostEnv, plugins.SocketGroup) != "",
	}
	s.NeedsPrivate = r.NeedsOwnTmp || r.Dir != ""
	if !r.NeedsOwnTmp { // a confined plugin could not write there
		s.SocketDir = environ.Get(r.Env, plugins.SocketDir)
	}
}

// chooseRelay says what the host dials.
func (s *Spec) chooseRelay(r Request) {
	// An outer wrapper relays already, perhaps from another network namespace.
	direct := r.Transport == Direct || r.Transport == "" && r.Nested
	switch {
	case direct, s.Handshake.None:
	case r.Transport == Path:
		s.Transports = []Transport{Path}
	default:
		s.Transports = []Transport{Abstract, Path}
	}
	s.InPlace = r.KeepOrphans || r.Nested && direct && !r.Isolated && s.Tmp == Shared
}

// chooseCommand puts the wrapper before the plugin, and finds out which file a failure is about.
func (s *Spec) chooseCommand(r Request) {
	for _, arg := range s.Args[1:] { // the command may be a shell or a sandbox that starts the plugin
		if !r.Plugin.HasUsualName() && s.Through == "" && plugins.Identify(arg).HasUsualName() {
			if info, err := os.Stat(paths.From(r.WorkDir, arg)); err == nil && info.Mode().IsRegular() {
				s.File, s.Through = arg, r.Plugin.File
			}
		}
	}
	if len(r.Wrapper) > 0 {
		s.Args = slices.Concat(r.Wrapper, []string{environ.AsPath(s.Path)}, s.Args[1:])
		s.Path, s.Through = r.Wrapper[0], filepath.Base(r.Wrapper[0])
	}
}

// PluginEnv returns a plugin's environment without what only shim or go-plugin's client may see. hostSockets is the
// directory that a Go host has made for its own sockets, or "".
func PluginEnv(env []string, hasWrapper bool, hostSockets string) []string {
	env = environ.Keep(env, func(key string) bool { return !environ.IsInternal(key) && key != channel.EnclosingVariable })
	if hasWrapper { // it may call shim, which is not to isolate the plugin again
		env = environ.Without(env, "SHIM_OFFLINE", "SHIM_TMPFS", "SHIM_POLICY", "SHIM_DIR")
	}
	if hostSockets != "" { // go-plugin deletes that directory with all that is in it
		env = environ.Without(env, plugins.SocketDir)
	}
	return env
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
