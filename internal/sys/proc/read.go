package proc

import (
	"os"
	"path"
	"strings"
)

// Read returns a small file without the space around it, or "".
func Read(file string) string {
	content, _ := os.ReadFile(file)
	return strings.TrimSpace(string(content))
}

// WordAfter returns the first word that follows prefix in text, or "".
func WordAfter(text, prefix string) string {
	_, rest, _ := strings.Cut(text, prefix)
	for word := range strings.FieldsSeq(rest) {
		return word
	}
	return ""
}

// CgroupFiles returns the paths that a controller's file may have for this
// process, given its names in cgroup v1 and v2.
func CgroupFiles(controller, v1, v2 string) (files []string) {
	const root = "/sys/fs/cgroup"
	for line := range strings.Lines(Read("/proc/self/cgroup")) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) != 3:
		case fields[1] == "":
			files = append(files, path.Join(root, fields[2], v2))
		case fields[1] == controller: // a container may have its own v1 cgroup mounted as the root
			files = append(files, path.Join(root, controller, fields[2], v1), path.Join(root, controller, v1))
		}
	}
	return files
}
