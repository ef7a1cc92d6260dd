package explain

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/plugin-shim/plugin-shim/internal/sys/finding"
)

// ReportTable lays the plugins out for a terminal.
func ReportTable(plugins []Figures) string {
	if len(plugins) == 0 {
		return "shim: saw no plugin start\n"
	}
	width := len("PLUGIN")
	for _, p := range plugins {
		width = max(width, utf8.RuneCountInString(p.Name))
	}
	var out strings.Builder
	const heading = "LAUNCHES  FAILURES     START       CPU  PEAK MEMORY     RELAYED  AT ONCE  TOTAL MEMORY"
	fmt.Fprintf(&out, "%-*s  "+heading+"\n", width, "PLUGIN")
	for _, p := range plugins {
		fmt.Fprintf(&out, "%-*s  %8d  %8d  %6.2f s  %6.2f s  %11s  %10s  %7d  %12s\n", width, finding.Printable(p.Name),
			p.Launches, p.Failures, p.StartSeconds, p.CPUSeconds, size(p.PeakMemoryBytes), size(p.RelayedBytes),
			p.PeakProcesses, size(p.PeakTotalMemoryBytes))
	}
	return out.String()
}

func size(bytes int64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

// CreateReport empties the report's file, so that a mistake shows before the host starts
// and an older report can't be taken for this run's. The run keeps it open, since
// its name may lead elsewhere by the end. name must be free of links.
func CreateReport(name string) (*os.File, error) {
	info, _ := os.Stat(name)
	stdout, _ := os.Stdout.Stat()
	stderr, _ := os.Stderr.Stat()
	if info != nil && name != os.DevNull &&
		(!info.Mode().IsRegular() && !info.IsDir() || os.SameFile(info, stdout) || os.SameFile(info, stderr)) {
		return nil, &finding.Finding{
			Cause:  "the report's file " + name + " is not a file of its own",
			Remedy: "name a regular file, or use --report for stderr",
		}
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o666)
	if err != nil {
		return nil, &finding.Finding{
			Cause: "the report can't be written: " + err.Error(), Remedy: "correct --report-file or SHIM_REPORT_FILE",
		}
	}
	return file, nil
}

// row is a plugin's object in the report's file. Fields may only be added.
type row struct {
	Figures
	Denials    []DenialRow `json:"denials"`
	DenialsCut bool        `json:"denials_cut,omitempty"`
}

// DenialRow is something that a plugin was denied.
type DenialRow struct {
	Plugin string `json:"-"`
	IsCut  bool   `json:"-"` // it stands for those that a full list has left out
	Kind   string `json:"kind"`
	What   string `json:"what"`
	Count  int    `json:"count"`
	Unit   string `json:"unit,omitempty"`
}

// WriteReport replaces the content of the report's file.
func WriteReport(file *os.File, plugins []Figures, denials []DenialRow) error {
	rows := []row{}
	for _, p := range plugins {
		rows = append(rows, row{Figures: p, Denials: []DenialRow{}})
	}
	for _, d := range denials {
		i := slices.IndexFunc(rows, func(r row) bool { return r.Name == d.Plugin })
		if i < 0 { // a Go host has launched it
			i, rows = len(rows), append(rows, row{Figures: Figures{Name: d.Plugin}})
		}
		if d.IsCut {
			rows[i].DenialsCut = true
		} else {
			rows[i].Denials = append(rows[i].Denials, d)
		}
	}
	text, _ := json.MarshalIndent(map[string][]row{"plugins": rows}, "", "  ") // it has no type that could fail
	_ = file.Truncate(0)                                                       // /dev/null refuses that
	_, err := file.WriteAt(append(text, '\n'), 0)
	return err
}
