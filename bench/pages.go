package main

import (
	"fmt"
	"os"
	"strings"
)

// The files that show the results, from the directory of this program's source.
const (
	performancePage = "../docs/performance.md"
	chartFile       = "../docs/performance.svg"
	readmePage      = "README.md"
)

// renderPages writes the figures of a JSON file into the pages and the chart.
func renderPages(results string) error {
	rep, err := readReport(results)
	if err != nil {
		return err
	}
	files, err := rep.pages()
	if err != nil {
		return err
	}
	for path, text := range files {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// pages returns what each file should hold, by path.
func (r report) pages() (map[string]string, error) {
	files := map[string]string{chartFile: chart(r.headlines())}
	for path, sections := range map[string]map[string]string{
		performancePage: {"results": shortTable(r.headlines()) + "\n" + r.places()},
		readmePage:      {"results": fullTable(r.otherLines()), "methods": r.methods()},
	} {
		page, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("-render must run in the directory bench: %w", err)
		}
		files[path] = string(page)
		for name, text := range sections {
			if files[path], err = fillSection(files[path], name, text); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	return files, nil
}

// fillSection replaces what stands between the markers of the named section.
func fillSection(page, name, text string) (string, error) {
	begin, end := "<!-- begin "+name+" -->", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("want the marker %s, and after it %s", begin, end)
	}
	return before + begin + "\n\n" + text + "\n" + end + after, nil
}
