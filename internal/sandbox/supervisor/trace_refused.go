package supervisor

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sandbox/denial"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// refused is called at the end of a call with files that Landlock may have refused. That call fails without a policy
// too, or the tracer makes it for the thread, or it is a denial.
func (t *fileTracer) refused(th *thread, errno unix.Errno) error {
	a := &th.attempt
	if !t.isAudit() {
		a.err = a.describe()
	}
	if a.err != nil {
		return t.retry(th, a.err)
	} else if failsBare, err := a.failsBare(errno); failsBare || err != nil {
		return err
	}
	if t.mayHaveOwnRules(th) && t.listsAll(a.uses) {
		for i := range a.uses {
			a.uses[i].OwnRules = true
		}
	}
	switch err := t.answer(th); {
	case !errors.Is(err, errDeclined):
		return t.retry(th, err)
	case slices.ContainsFunc(a.uses, use.hasMoved):
		return t.retry(th, errMoved)
	}
	t.reportUses(th, true)
	return nil
}

// answer has the tracer make the thread's call, and gives the thread the result.
func (t *fileTracer) answer(th *thread) error {
	a := &th.attempt
	r, err := proc.ReadRegisters(th.id)
	if err != nil || !a.isNative || t.mayHaveOwnRules(th) {
		return errDeclined
	}
	fd, err := th.openTerminal()
	isTerminal := !errors.Is(err, errDeclined)
	if !isTerminal {
		fd, err = t.standIn(th)
	}
	errno, isCallsOwn := err.(unix.Errno) //nolint:errorlint // a wrapped one is the tracer's failure
	switch {
	case err == nil && fd >= 0:
		return t.startHandover(th, r, fd, isTerminal && a.how.Flags&unix.O_NOCTTY == 0)
	case errno == unix.ENOENT && slices.ContainsFunc(a.uses, use.hasMoved):
		return errMoved
	case err == nil, isCallsOwn && !isOneOf(errno, unix.EMFILE, unix.ENFILE, unix.ENOMEM):
		return r.Return(th.id, -int64(errno))
	}
	return err
}

// errMoved is the failure to keep up with a file that is being replaced.
var errMoved = errors.New("a file keeps changing its place")

// hasMoved reports whether the path that the thread gave leads elsewhere by now.
func (u use) hasMoved() bool {
	now, _, err := resolve(u.of)
	return err == nil && now != u.What && now != filepath.Dir(u.What)
}

// maxTries is how often a call is made again, if its file is replaced while the tracer looks at it.
const maxTries = 8

// retry has the thread make its call again if that may cure err. Otherwise it returns err.
func (t *fileTracer) retry(th *thread, err error) error {
	a := &th.attempt
	if !errors.Is(err, errMoved) && !errors.Is(err, errGone) || !a.isNative || a.tries >= maxTries {
		return err
	}
	r, readErr := proc.ReadRegisters(th.id)
	if readErr != nil {
		return err
	}
	th.tries = a.tries + 1
	return r.Again(th.id, uint64(a.number), a.args[:]...)
}

// failsBare reports whether the call would have been refused without a policy too.
func (a *attempt) failsBare(errno unix.Errno) (bool, error) {
	if errno == unix.EXDEV && !a.onOneMount() {
		return true, nil
	}
	for _, u := range a.uses {
		if u.of == "" {
			return true, nil
		}
		var st unix.Stat_t
		switch err := cmp.Or(unix.Stat(u.of, &st), unix.Access(u.of, u.mode)); {
		case isOneOf(err, unix.EACCES, unix.EPERM, unix.EROFS, unix.ETXTBSY):
			return true, nil
		case isOneOf(err, unix.ENOENT, unix.ESRCH): // it was there a moment ago, and has its name
		case err != nil:
			return false, err
		case u.mode == unix.X_OK && st.Mode&unix.S_IFMT != unix.S_IFREG:
			return true, nil
		}
	}
	return false, nil
}

// onOneMount reports whether all of a call's directories are on one mount, so that EXDEV comes from Landlock.
func (a *attempt) onOneMount() bool {
	var mounts []uint64
	for _, u := range a.uses {
		var st unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, u.of, 0, unix.STATX_MNT_ID, &st)
		mounts = append(mounts, st.Mnt_id)
	}
	return len(mounts) == 2 && mounts[0] == mounts[1]
}

// refusedAbstract is for a connect that has failed with EPERM, as Landlock refuses another program's abstract socket.
func (t *fileTracer) refusedAbstract(th *thread) error {
	name, err := th.attempt.socketName()
	if len(name) > 0 && name[0] == 0 {
		what := strings.ReplaceAll(string(name), "\x00", "@")
		t.report(th.id, denial.Use{Kind: denial.Connect, What: what, Refused: true})
	}
	return err
}
