//go:build linux

package hosts

import (
	"github.com/plugin-shim/plugin-shim/internal/sys/executable"
	"github.com/plugin-shim/plugin-shim/internal/sys/paths"
)

// ReadProgram reads the evidence about a program that is executed as path, and that this process finds as file.
func ReadProgram(path, file string) Program {
	realPath, err := paths.RealPath(file)
	if err != nil {
		realPath = path
	}
	build := executable.ReadBuild(file)
	return Program{Path: path, RealPath: realPath, Go: build.Go, Package: build.Package, GoPlugin: build.GoPlugin != ""}
}
