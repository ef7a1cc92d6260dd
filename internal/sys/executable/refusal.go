package executable

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
	"github.com/plugin-shim/plugin-shim/internal/sys/proc"
)

// Remedies for a file that is no program for this machine.
const (
	Reinstall    = "delete it and install it again"
	InstallBuild = "install its linux_" + runtime.GOARCH + " build"
)

// CantStart explains the error with which execve refused a file.
func CantStart(f File, err error) *finding.Finding {
	found := &finding.Finding{Kind: finding.ErrCantExecute, Status: finding.StatusCantRun}
	what, remedy := whyRefused(f, err)
	found.Cause, found.Remedy = f.Path+" "+what, remedy
	if f.Missing {
		found.Kind, found.Status = finding.ErrNotFound, finding.StatusNotFound
	} else if errors.Is(err, unix.ETXTBSY) { // a caller may try again
		found.Kind = errors.Join(found.Kind, err)
	}
	return found
}

// Unfit explains why execve is going to refuse a file, or returns nil. A file
// of a foreign format passes: binfmt_misc may run it.
func Unfit(f File) *finding.Finding {
	switch {
	case f.Denied != nil:
		return CantStart(f, f.Denied)
	case !f.Mode.IsRegular():
		return CantStart(f, unix.EACCES)
	case f.LoaderMissing && !f.Foreign():
		return CantStart(f, unix.ENOENT)
	case f.Format == Text:
		return CantStart(f, unix.ENOEXEC)
	}
	return nil
}

func whyRefused(f File, err error) (what, remedy string) {
	denied, notFound := errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOENT)
	switch {
	case f.Missing && f.LinkTarget != "":
		return "is a dangling link to " + f.LinkTarget, "install it again"
	case f.Missing:
		return "does not exist", "check the path"
	case errors.Is(err, unix.ETXTBSY):
		return "is open for writing in another process (text file busy)",
			"let that finish; parallel init runs must not share a plugin cache"
	case denied && f.Mode.IsDir():
		return "is a directory", "name the program in it"
	case denied && f.NoExec:
		return "is on a file system mounted noexec",
			"remount that with exec, or move the file (for providers, set TF_DATA_DIR or TF_PLUGIN_CACHE_DIR)"
	case denied && f.Mode.IsRegular() && f.Mode&0o111 == 0:
		return fmt.Sprintf("has no execute bit (mode %04o)", f.Mode.Perm()), "run chmod +x on it"
	case denied:
		return "can't be executed by this user (permission denied)",
			"check the owner and mode of the file and its directories"
	case f.Foreign() && (notFound || errors.Is(err, unix.ENOEXEC)):
		return f.BuiltFor(), InstallBuild
	case notFound && f.LoaderMissing:
		return missingLoader(f)
	case errors.Is(err, unix.ENOEXEC) && f.Format != "" && f.Format != ELF && f.Format != Script:
		return notAProgram(f.Format)
	}
	return "could not be started: " + err.Error(), ""
}

// BuiltFor says, in words that follow its name, which machine a foreign file is for.
func (f File) BuiltFor() string {
	return fmt.Sprintf("was built for %s_%s, and this machine is linux_%s", cmp.Or(f.System, "linux"), f.Machine,
		runtime.GOARCH)
}

func missingLoader(f File) (what, remedy string) {
	switch {
	case strings.HasSuffix(f.Loader, "\r"):
		return "has Windows (CRLF) line endings, so its #! line names no interpreter", "convert it with dos2unix"
	case f.Format == Script:
		return "needs the interpreter " + f.Loader + ", which does not exist here", "install that, or correct the #! line"
	case strings.HasPrefix(filepath.Base(f.Loader), "ld-musl"):
		remedy = "install musl, or use a static build"
	default:
		remedy = "use a static build, or provide the loader (Alpine: gcompat; Nix: patchelf or nix-ld)"
	}
	return "needs the ELF loader " + f.Loader + ", which does not exist here", remedy
}

func notAProgram(format Format) (what, remedy string) {
	what, remedy = "is "+string(format)+", which Linux can't run", Reinstall
	switch format {
	case MacOS, Windows:
		remedy = InstallBuild
	case Zip, Gzip:
		remedy = "unpack it"
	case LFS:
		remedy = "run git lfs pull"
	case Text:
		remedy = "add a #! line if it is a script; otherwise " + Reinstall
	}
	return what, remedy
}

// NotExecuted explains the one errno that fork and exec give for all their steps.
func NotExecuted(path, dir string, confined bool, err error) error {
	if early := BeforeExec(filepath.Base(path)+" was not started", dir, err); early != nil {
		return early
	}
	file := Inspect(paths.From(dir, path))
	if confined && errors.Is(err, unix.EACCES) && Unfit(file) == nil && file.Loader != "" {
		return &finding.Finding{
			Kind: finding.ErrCantExecute, Status: finding.StatusCantRun,
			Cause:  fmt.Sprintf("%s needs %s, which its rule in the policy does not let it execute", path, file.Loader),
			Remedy: "add that to the rule's read",
		}
	}
	return CantStart(file, err)
}

// BeforeExec explains a failure of the fork or of the change of directory, or returns nil.
func BeforeExec(what, dir string, err error) error {
	if dirErr := unix.Access(cmp.Or(dir, "/")+"/", unix.X_OK); dirErr != nil {
		return fmt.Errorf("the working directory %s can't be entered: %w", dir, dirErr)
	}
	if errors.Is(err, unix.EAGAIN) {
		return proc.OutOfTasks(what, proc.TaskLimit())
	}
	return nil
}
