package main

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/diagnose"
	"github.com/plugin-shim/plugin-shim/internal/glob"
	"github.com/plugin-shim/plugin-shim/internal/intercept"
	"github.com/plugin-shim/plugin-shim/internal/notice"
	"github.com/plugin-shim/plugin-shim/internal/settings"
	"github.com/plugin-shim/plugin-shim/internal/shortdir"
)

// watcher is what the watcher process makes of the launches that it intercepts.
type watcher struct {
	settings.Settings
	self    string
	wrapper []string // nil for shim itself
	notices string   // where wrappers send them

	launches int
	matched  []string // globs of --offline
	tmpDirs  map[string]bool
	bases    []string // to sweep, by their real paths
}

// watch is the watcher's main. It reads what run was given from its environment.
func watch(args []string) error {
	w := &watcher{tmpDirs: map[string]bool{}}
	traced, err := intercept.Serve(args, w.configure)
	if traced {
		// Wrappers that were killed along with the host may still be dying.
		for delay := 10 * time.Millisecond; sweep(w.bases) && delay < 3*time.Second; delay *= 4 {
			time.Sleep(delay)
		}
	}
	return err
}

func (w *watcher) configure() (cfg intercept.Config, err error) {
	// The watcher ends with the host, whoever else tells it to.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	if err = w.Fill(os.Environ(), settings.All); err != nil {
		return cfg, err
	}
	w.self = os.Getenv(intercept.SelfVar)
	if w.wrapper, err = customWrapper(&w.Settings, w.self); err != nil {
		return cfg, err
	}
	w.notices, _ = notice.Serve(show) // without it, notices go to the host's log
	for _, dir := range append(shortdir.Others(os.Environ()), shortdir.TempDir(os.Environ()), w.Dir) {
		w.willSweep(dir)
	}
	return intercept.Config{
		Hosts: w.Hosts, Follow: follows(&w.Settings), Strict: w.wrapper != nil || w.Isolating(), Isolating: w.Isolating(),
		Inherited: w.Environ(func(f settings.Flag) bool { return f.Name != "no-wrap" }),
		Redirect:  w.redirect,
		Ending:    w.end,
		Warn:      w.warn, Logger: newLogger(&w.Settings, false),
	}, nil
}

func (w *watcher) redirect(l intercept.Launch) intercept.Redirection {
	w.launches++
	w.willSweep(l.TmpDir)
	matching := glob.Matching(w.Offline, filepath.Base(l.Path))
	for _, pattern := range matching {
		if !slices.Contains(w.matched, pattern) {
			w.matched = append(w.matched, pattern)
		}
	}

	// The settings travel with the launch, as a host may strip the environment.
	env := append(w.Environ(settings.ForWrap), settings.NoticeVar+"="+w.notices)
	switch {
	case w.wrapper == nil:
		env = append(env, settings.Argv0Var+"="+l.Argv0)
	case w.Tmpfs || len(matching) > 0:
		env = append(env, settings.WrapperVar+"="+settings.Quote(w.wrapper))
	default:
		return intercept.Redirection{Path: w.wrapper[0], Argv: w.wrapper, Env: env}
	}
	return intercept.Redirection{Path: w.self, Argv: []string{"shim", "wrap", "--"}, Env: env}
}

func (w *watcher) willSweep(dir string) {
	if dir == "" || w.tmpDirs[dir] {
		return
	}
	w.tmpDirs[dir] = true
	// Resolve it now: an alias in /proc ends with the host.
	if base, err := shortdir.Resolve(dir); err == nil && !slices.Contains(w.bases, base) {
		w.bases = append(w.bases, base)
	}
}

// end holds up the host's exit, so that TMPDIR is clean when its caller goes on.
func (w *watcher) end(sawHost, complete bool) {
	// A host that started no plugin, as for init, says nothing about the globs.
	for _, pattern := range w.Offline {
		if complete && (w.launches > 0 || !sawHost) && !slices.Contains(w.matched, pattern) {
			w.warn(&diagnose.Finding{
				Cause:  fmt.Sprintf("--offline %q matched no plugin", pattern),
				Remedy: "a glob has to match a whole file name, such as terraform-provider-random_v3.9.0",
			})
		}
	}
	// We may stay for a daemon. Whoever reads the host's stderr must not wait.
	_ = unix.Dup3(0, 2, 0)
	bases := slices.Clone(w.bases)
	briefly(func() { sweep(bases) })
}

func sweep(bases []string) (live bool) {
	for _, base := range bases {
		live = shortdir.Sweep(base) || live
	}
	return live
}

func (w *watcher) warn(err error) { briefly(func() { warn(&w.Settings, err) }) }

func show(text string) { briefly(func() { fmt.Fprint(os.Stderr, text) }) }

// briefly waits for f, but not for long: the host stands still meanwhile.
func briefly(f func()) {
	done := make(chan struct{})
	go func() { f(); close(done) }()
	select {
	case <-done:
	case <-time.After(500 * time.Millisecond):
	}
}
