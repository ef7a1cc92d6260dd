package supervisor

import (
	"context"
	"path/filepath"
	"strconv"
	"time"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// This file knows which threads have added Landlock rules of their own, as a plugin of a nested run has. The tracer
// must not help a thread round those.

// ancestry is what the tracer knows of a thread's own rules. A new thread inherits its creator's.
type ancestry struct {
	confinesItself bool
	isAnnounced    bool   // its creator has stopped to tell of it
	release        func() // see awaitCreator
}

func (t *fileTracer) mayHaveOwnRules(th *thread) bool {
	return th.confinesItself || t.sawOwnRules && !th.isAnnounced
}

// confinedItself is called when a thread's landlock_restrict_self has succeeded.
func (t *fileTracer) confinedItself(th *thread) {
	t.sawOwnRules, th.confinesItself = true, true
	if th.attempt.args[1]&uint64(ll.FlagRestrictSelfTSync) == 0 {
		return
	}
	for _, dir := range proc.Threads(th.id) {
		tid, _ := strconv.Atoi(filepath.Base(dir))
		t.thread(tid).confinesItself = true
	}
}

// awaitCreator holds a new thread, which could otherwise make calls before its creator has told of it.
func (t *fileTracer) awaitCreator(th *thread) {
	wait, release := context.WithTimeout(context.Background(), 5*time.Second) // the creator may have been killed
	t.held[th.id], th.release = wait.Done(), release
}

func (t *fileTracer) forked(creator *thread) {
	tid, err := unix.PtraceGetEventMsg(creator.id)
	if err != nil {
		return
	}
	child := t.thread(int(tid))
	child.isAnnounced = true
	child.confinesItself = child.confinesItself || t.mayHaveOwnRules(creator)
	if child.release != nil {
		child.release()
	}
}
