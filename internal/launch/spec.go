// Package launch, with the folders below it, is what package launcher is made of: the plugin's process (child, keeper),
// short directories (shortdir), the handshake, and all that shim knows of particular hosts.
// Start with Spec, which says how to launch one plugin, and Plan, which works one out.
package launch

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/plugin-shim/plugin-shim/internal/launch/handshake"
	"github.com/plugin-shim/plugin-shim/internal/launch/shortdir"
)

// Transport is what a host dials.
type Transport string

// The transports.
const (
	Abstract Transport = "abstract" // a relayed abstract socket
	Path     Transport = "path"     // a relayed socket file
	Direct   Transport = "direct"   // the plugin's own socket
)

// ParseTransport reads a transport's name as people type it.
func ParseTransport(text string) (Transport, error) {
	transport := Transport(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains([]Transport{Abstract, Path, Direct}, transport) {
		return "", fmt.Errorf("%q is not abstract, path or direct", text)
	}
	return transport, nil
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

// Spec says how to launch one plugin.
type Spec struct {
	Path    string // what to execute
	Args    []string
	Env     []string // all but TMPDIR and the socket directory
	InPlace bool     // execute it in place of this process, with no relay

	File    string // the plugin's, for explaining a failure
	Through string // the program that starts it, if it is not executed itself

	Handshake  handshake.Expected
	Transports []Transport // the relays to try, in order; with none, the host dials the plugin

	Tmp          Tmp
	TmpRequest   shortdir.Request
	Identity     string // names its private directory
	NeedsPrivate bool   // it does not start if no private directory can be made
	SocketDir    string // the host's choice, if that is to be honoured

	// Confined keeps the host's stdin and terminal from the plugin, and trusts no path that it announces.
	Confined bool
	// Keeper is nil if the plugin is to be a child of this process.
	Keeper *Keeper
}

// Keeper asks for a process that stays the plugin's parent when this one has exited.
type Keeper struct {
	Shim     string // the program that it then runs
	Host     int    // the pid that it does not outlive
	HoldName bool   // after a crash, it keeps the relay's name from other users
	Watcher  int    // a connection to it, or 0
}

// Command is a process that a sandbox is asked to start.
type Command struct {
	Path   string
	Args   []string
	Attr   *syscall.ProcAttr
	OwnDir string // the real path of the plugin's private directory, or ""
}

// Fork is syscall.ForkExec for the plugin's process, or for the one that will become the plugin. A second call ends
// the process of the first. The keeper, if there is one, shares the Landlock ruleset, unless that is -1.
type Fork func(path string, argv []string, attr *syscall.ProcAttr, ruleset int) (pid int, err error)

// Carry passes bytes between a host's and a plugin's non-blocking sockets until either ends, and then closes both.
type Carry func(host, plugin *os.File)

// Ending is how a plugin's life ended.
type Ending int

// The endings.
const (
	Ordinary Ending = iota // it has nothing to explain
	Early                  // it exited before its handshake
	Crashed                // it died while its host needed it
)

// Usage has those figures of a launch that have become known. Each only ever grows.
type Usage struct {
	Start        time.Duration // until the handshake; 0 if there was none
	CPU          time.Duration
	PeakMemory   int64
	RelayedBytes int64
	Ended        int64 // in Unix nanoseconds
	Failed       bool
}
