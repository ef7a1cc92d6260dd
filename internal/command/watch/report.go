package watch

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/plugin-shim/plugin-shim/internal/handshake"
	"github.com/plugin-shim/plugin-shim/internal/notice"
)

func names(plugins []notice.Plugin) (all []string) {
	for _, p := range plugins {
		all = append(all, p.Name)
	}
	return all
}

func table(plugins []notice.Plugin) string {
	if len(plugins) == 0 {
		return "shim: saw no plugin start\n"
	}
	width := len("PLUGIN")
	for _, p := range plugins {
		width = max(width, utf8.RuneCountInString(p.Name))
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%-*s  LAUNCHES  FAILURES     START       CPU  PEAK MEMORY     RELAYED\n", width, "PLUGIN")
	for _, p := range plugins {
		fmt.Fprintf(&out, "%-*s  %8d  %8d  %6.2f s  %6.2f s  %11s  %10s\n", width, handshake.Printable(p.Name),
			p.Launches, p.Failures, p.StartSeconds, p.CPUSeconds, size(p.PeakMemoryBytes), size(p.RelayedBytes))
	}
	return out.String()
}

func size(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func writeReport(file string, plugins []notice.Plugin) error {
	text, err := json.MarshalIndent(struct {
		Plugins []notice.Plugin `json:"plugins"`
	}{append([]notice.Plugin{}, plugins...)}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o666)
}
