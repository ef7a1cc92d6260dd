// Package confine limits what a program can reach, with Landlock, seccomp and
// capabilities. It needs no privilege and no namespace.
//
// The limits apply to the calling thread and to what that executes. So they are
// set in a process of their own, just before execve.
package confine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// Access is the files that a program may use besides the base. A missing path
// is skipped.
type Access struct {
	// Read and Write may not pass through a link, which whoever can write there
	// could point anywhere.
	Read, Write []string
	Programs    []string // single files to read and execute
	Sockets     []string // directories with sockets to connect to
	NoResolver  bool     // it is offline, and must not send data out as names to look up
}

const (
	read = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
	// write has everything but the making of device files.
	write = read | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSRemoveDir | ll.AccessFSRemoveFile |
		ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym |
		ll.AccessFSRefer | ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
	// onFiles are the rights that the kernel accepts for anything but a directory.
	onFiles = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate |
		ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
)

// versions has what each of Landlock's versions can restrict, from version 1.
var versions = []landlock.Config{
	landlock.V1, landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6, landlock.V7, landlock.V8, landlock.V9,
}

// Version returns the highest Landlock version for which a ruleset can be made, or why
// there is none. It may be below the kernel's own number: scoped signals need
// the fix of an erratum, and some kernels lack a right that their number promises.
var Version = sync.OnceValues(func() (int, error) {
	reported, err := ll.LandlockGetABIVersion()
	if fixed, err := ll.LandlockGetErrata(); err != nil || fixed&signalScopeErratum == 0 {
		reported = min(reported, 5)
	}
	for version := min(reported, len(versions)); version > 0; version-- {
		var ruleset int
		ruleset, err = emptyRuleset(handledBy(version))
		if err == nil {
			return version, unix.Close(ruleset)
		}
		if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
			break // no reason to confine less
		}
	}
	return 0, &finding.Finding{
		Cause: fmt.Sprintf("a policy needs Landlock, which is not available (%v)", err),
		Remedy: "use Linux 5.13 or later with landlock in its lsm= list, " +
			"and a seccomp profile that allows the landlock calls",
	}
})

// signalScopeErratum is set among a kernel's fixes if the threads of one process can signal each other under a scope.
const signalScopeErratum = 1 << 1

// ClosesSockets is the first version of Landlock that can close a socket file.
const ClosesSockets = 9

// Gaps lists what a plugin can still do under a Landlock version.
func Gaps(version int) (gaps []string) {
	for _, gap := range []struct {
		closedIn int
		what     string
	}{
		{3, "truncate any file that its user can"},
		{6, "signal other processes, and connect to abstract sockets"},
		{ClosesSockets, `connect to any socket file, such as Docker's, if its rule has denials = "off" and no connect`},
	} {
		if version < gap.closedIn {
			gaps = append(gaps, gap.what)
		}
	}
	return gaps
}

// handledBy returns what shim restricts under a version.
func handledBy(version int) landlock.Config {
	return landlock.Config{HandledAccessFS: versions[version-1].HandledAccessFS, Scoped: versions[version-1].Scoped}
}

// emptyRuleset returns a ruleset that restricts what cfg handles, and allows none of it yet.
func emptyRuleset(cfg landlock.Config) (int, error) {
	attr := ll.RulesetAttr{HandledAccessFS: uint64(cfg.HandledAccessFS), Scoped: uint64(cfg.Scoped)}
	ruleset, err := ll.LandlockCreateRuleset(&attr, 0)
	return ruleset, os.NewSyscallError("landlock_create_ruleset", err)
}

// newRuleset returns a Landlock ruleset that allows the base and a.
func newRuleset(a Access, signalsScoped bool) (int, error) {
	version, err := Version()
	if err != nil {
		return -1, err
	}
	cfg := handledBy(version)
	if signalsScoped {
		cfg.Scoped &^= ll.ScopeSignal
	}
	ruleset, err := emptyRuleset(cfg)
	if err != nil {
		return -1, err
	}
	programs := append([]string{"/proc/self/exe"}, a.Programs...) // a wrapper script may call shim
	resolvers := ResolverSockets
	if a.NoResolver {
		resolvers = nil
	}
	for _, grant := range []struct {
		paths   []string
		rights  uint64
		resolve uint64
	}{
		{ReadableBase(), read, 0}, {[]string{Listable}, ll.AccessFSReadDir, 0},
		{baseDevices, write, 0}, {resolvers, ll.AccessFSResolveUnix, 0},
		{programs, ll.AccessFSExecute | ll.AccessFSReadFile, 0}, {a.Sockets, ll.AccessFSResolveUnix, 0},
		{a.Read, read, unix.RESOLVE_NO_SYMLINKS}, {a.Write, write, unix.RESOLVE_NO_SYMLINKS},
	} {
		for _, path := range grant.paths {
			if err := allow(ruleset, path, grant.rights&uint64(cfg.HandledAccessFS), grant.resolve); err != nil {
				_ = unix.Close(ruleset)
				return -1, err
			}
		}
	}
	return ruleset, nil
}

func allow(ruleset int, path string, rights, resolve uint64) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve})
	switch {
	case errors.Is(err, unix.ELOOP) && unix.Access(path, unix.F_OK) == nil:
		target, _ := filepath.EvalSymlinks(path)
		return &finding.Finding{
			Cause:  fmt.Sprintf("the policy's path %s leads through a link, to %s", path, target),
			Remedy: "if that is meant, put the link's target in the rule",
		}
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR),
		errors.Is(err, unix.EACCES), errors.Is(err, unix.ELOOP):
		return nil
	case err != nil:
		return fmt.Errorf("%s: %w", path, os.NewSyscallError("openat2", err))
	}
	defer func() { _ = unix.Close(fd) }()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= onFiles
	} else if rights&ll.AccessFSExecute != 0 && rights&ll.AccessFSReadDir == 0 {
		return nil // a directory in the place of a program
	}
	if rights == 0 {
		return nil
	}
	err = ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{ParentFd: fd, AllowedAccess: rights}, 0)
	if errors.Is(err, unix.EBADFD) { // a pipe or a memfd, which Landlock does not restrict
		return nil
	}
	return os.NewSyscallError("landlock_add_rule", err)
}

// SignalScope returns a ruleset under which signals reach only the processes
// that share it, or -1 if the kernel has none. Applied to a plugin's parent, it
// lets the plugin's helpers ask whether that parent lives, with kill -0.
func SignalScope() int {
	version, err := Version()
	if err != nil || handledBy(version).Scoped&ll.ScopeSignal == 0 {
		return -1
	}
	// Every ruleset forbids moving files between directories, unless it allows it.
	fd, err := emptyRuleset(landlock.Config{HandledAccessFS: ll.AccessFSRefer, Scoped: ll.ScopeSignal})
	if err != nil {
		return -1
	}
	if err := allow(fd, "/", ll.AccessFSRefer, 0); err != nil {
		_ = unix.Close(fd)
		return -1
	}
	return fd
}
