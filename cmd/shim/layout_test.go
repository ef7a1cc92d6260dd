package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The table in docs/architecture.md is the order of the packages.
func TestImportsPointDownTheTable(t *testing.T) {
	doc, err := os.ReadFile("../../docs/architecture.md")
	require.NoError(t, err)
	rows := map[string]int{}
	for row, m := range regexp.MustCompile("(?m)^\\| (`(?:cmd|internal|launcher|netns|relay)[^|]*) \\|").FindAllStringSubmatch(string(doc), -1) {
		for _, name := range strings.Split(m[1], ", ") {
			rows["github.com/plugin-shim/plugin-shim/"+strings.Trim(name, "`")] = row
		}
	}
	out, err := exec.Command("go", "list", "-deps", "-f", `{{if .Module}}{{if .Module.Main}}{{.ImportPath}} {{join .Imports " "}}{{end}}{{end}}`, ".", "../../launcher/...").Output()
	require.NoError(t, err)
	for line := range strings.Lines(string(out)) {
		packages := strings.Fields(line)
		require.Contains(t, rows, packages[0])
		for _, imported := range packages[1:] {
			if row, ours := rows[imported]; ours {
				require.GreaterOrEqual(t, row, rows[packages[0]], "%s imports %s", packages[0], imported)
			}
		}
	}
}
