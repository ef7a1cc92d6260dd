package executable

import (
	"cmp"
	"debug/buildinfo"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// Build is what a program says of how it was built.
type Build struct {
	Go       bool
	Package  string // the import path of its main package
	GoPlugin string // the version of go-plugin that it links
}

// ReadBuild returns the zero Build for anything but a readable Go program.
func ReadBuild(path string) (b Build) {
	opened, err := paths.OpenRegular(path)
	if err != nil {
		return b
	}
	defer func() { _ = opened.Close() }()
	file, err := elf.NewFile(opened)
	if err != nil {
		return b
	}
	section := file.Section(".go.buildinfo")
	b.Go = section != nil || file.Section(".gopclntab") != nil
	if section == nil {
		return b
	}
	data, _ := io.ReadAll(io.LimitReader(section.Open(), 1<<20))
	info := inlineBuildInfo(data)
	if info == nil { // Go before 1.18 stores pointers there
		info, err = buildinfo.Read(opened)
	}
	if err != nil {
		return b
	}
	b.Package = info.Path
	for _, dep := range info.Deps {
		if dep.Path == "github.com/hashicorp/go-plugin" {
			b.GoPlugin = cmp.Or(dep.Replace, dep).Version
		}
	}
	return b
}

// inlineBuildInfo reads the section itself. debug/buildinfo looks for it through
// the program headers, and fails on files that patchelf has rewritten, such as
// conda-forge's.
func inlineBuildInfo(data []byte) *debug.BuildInfo {
	const headerSize, flagsAt, flagInline, sentinelSize = 32, 15, 2, 16
	if len(data) < headerSize || data[flagsAt]&flagInline == 0 {
		return nil
	}
	// Two strings follow, each after its length: Go's version, then the modules.
	var text []byte
	data = data[headerSize:]
	for range 2 {
		length, n := binary.Uvarint(data)
		if n <= 0 || length > uint64(len(data)-n) {
			return nil
		}
		text, data = data[n:][:length], data[n:][length:]
	}
	if len(text) < 2*sentinelSize {
		return nil
	}
	info, _ := debug.ParseBuildInfo(string(text[sentinelSize : len(text)-sentinelSize]))
	return info
}

// Privilege says, in words that follow the file's name, what a program would
// lose if this user traced it. It is "" if there is nothing to lose.
func Privilege(path string) string {
	info, err := os.Stat(path)
	if err != nil || os.Geteuid() == 0 {
		return ""
	}
	what := "is setuid or setgid"
	if info.Mode()&(os.ModeSetuid|os.ModeSetgid) == 0 {
		if _, err := unix.Getxattr(path, "security.capability", nil); err != nil {
			return ""
		}
		what = "has file capabilities"
	}
	noNewPrivs, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	if noNewPrivs == 1 || mountedWith(path, unix.ST_NOSUID) {
		return ""
	}
	return what
}
