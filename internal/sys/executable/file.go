// Package executable finds a program, and says what its file is, without running it.
package executable

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// File is what can be learnt of a program without running it.
type File struct {
	Path       string
	Missing    bool
	LinkTarget string // of a dangling link
	Mode       os.FileMode
	NoExec     bool  // it lies on a noexec mount
	Denied     error // why this user may not execute it

	Format  Format
	Machine string // of an ELF file, by Go's name where there is one
	System  string // of an ELF file that is not for Linux

	Loader        string // the ELF loader or script interpreter
	LoaderMissing bool
}

// Format says what a file is, in words that follow "is".
type Format string

// The formats that Linux runs. A file that can't be read has none.
const (
	ELF    Format = "an ELF program"
	Script Format = "a script"
)

// Formats that turn up in place of a program.
const (
	DamagedELF Format = "a truncated or damaged ELF file"
	ELFObject  Format = "an ELF file that is no program"
	MacOS      Format = "a macOS program"
	Windows    Format = "a Windows program"
	Text       Format = "a text file with no #! line"
	Zip        Format = "a zip archive"
	Gzip       Format = "a gzip archive"
	LFS        Format = "a Git LFS pointer"
)

// Foreign reports whether an ELF file was built for another kind of machine.
func (f File) Foreign() bool {
	return f.System != "" || f.Machine != "" && !strings.HasPrefix(runtime.GOARCH, f.Machine)
}

// signatures start the files that turn up in place of a program.
var signatures = []struct {
	prefix string
	format Format
}{
	{"#!", Script}, {elf.ELFMAG, ELF}, {"MZ", Windows},
	{"\xcf\xfa\xed\xfe", MacOS}, {"\xce\xfa\xed\xfe", MacOS}, {"\xca\xfe\xba\xbe", MacOS},
	{"PK\x03\x04", Zip}, {"\x1f\x8b", Gzip}, {"version https://git-lfs", LFS},
	{"\xef\xbb\xbf#!", "a script with a byte order mark before its #! line"},
}

var machines = map[elf.Machine]string{
	elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_RISCV: "riscv64", elf.EM_S390: "s390x",
	elf.EM_LOONGARCH: "loong64",
}

// Inspect gathers the evidence about the file at path.
func Inspect(path string) File {
	f := File{Path: path, Denied: unix.Access(path, unix.X_OK)}
	info, err := os.Stat(path)
	if err != nil {
		f.Missing = errors.Is(err, os.ErrNotExist)
		f.LinkTarget, _ = os.Readlink(path)
		return f
	}
	f.Mode = info.Mode()
	f.NoExec = mountedWith(path, unix.ST_NOEXEC)
	file, err := paths.OpenRegular(path)
	if err != nil {
		return f
	}
	defer func() { _ = file.Close() }()

	head := make([]byte, 256) // as much as the kernel reads
	n, _ := io.ReadFull(file, head)
	f.Format = formatOf(head[:n])
	switch f.Format {
	case ELF:
		readELF(&f, file)
	case Script:
		line, _, _ := strings.Cut(string(head[len("#!"):n]), "\n")
		f.Loader, _, _ = strings.Cut(strings.TrimLeft(strings.ReplaceAll(line, "\t", " "), " "), " ")
	}
	if f.Loader != "" {
		_, err := os.Stat(f.Loader)
		f.LoaderMissing = errors.Is(err, os.ErrNotExist)
	}
	return f
}

// mountedWith reports whether the file system of path has a mount flag, such as unix.ST_NOEXEC.
func mountedWith(path string, flag int64) bool {
	var fs unix.Statfs_t
	err := unix.Statfs(path, &fs)
	return err == nil && int64(fs.Flags)&flag != 0 //nolint:unconvert // 32 bits on some machines
}

func formatOf(head []byte) Format {
	for _, s := range signatures {
		if bytes.HasPrefix(head, []byte(s.prefix)) {
			return s.format
		}
	}
	switch lower := strings.ToLower(string(head)); {
	case len(head) == 0:
		return "an empty file"
	case strings.Contains(lower, "\x00"):
		return "a binary file of an unknown kind"
	case strings.Contains(lower, "<html"), strings.Contains(lower, "<!doctype html"):
		return "an HTML page"
	case strings.HasPrefix(lower, "<?xml"):
		return "an XML document"
	case strings.HasPrefix(lower, "{"):
		return "JSON text"
	}
	return Text
}

func readELF(f *File, r io.ReaderAt) {
	file, err := elf.NewFile(r)
	if err != nil {
		f.Format = DamagedELF
		return
	}
	if file.Type != elf.ET_EXEC && file.Type != elf.ET_DYN {
		f.Format = ELFObject
	}
	f.Machine = cmp.Or(machines[file.Machine], strings.ToLower(strings.TrimPrefix(file.Machine.String(), "EM_")))
	if file.OSABI != elf.ELFOSABI_NONE && file.OSABI != elf.ELFOSABI_LINUX {
		f.System = strings.ToLower(strings.TrimPrefix(file.OSABI.String(), "ELFOSABI_"))
	}
	for _, prog := range file.Progs {
		if prog.Type == elf.PT_INTERP {
			loader, _ := io.ReadAll(io.LimitReader(prog.Open(), unix.PathMax))
			f.Loader = strings.TrimRight(string(loader), "\x00")
		}
	}
}
