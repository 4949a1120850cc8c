package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// print writes a command's result: value for scripts, or what human puts on a page.
func (a *app) print(value any, human func(*page)) error {
	if !a.json {
		p := &page{}
		human(p)
		_, err := io.WriteString(a.stdout, p.text.String())
		return err
	}
	var text strings.Builder
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(a.stdout, escapeJSON(text.String()))
	return err
}

// page is output for people. Every method escapes what it is given, so that no
// command has to remember which of its text was stored.
type page struct{ text strings.Builder }

func (p *page) line(format string, args ...any) {
	p.text.WriteString(escape(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) section(title string) {
	p.line("")
	p.line("%s", title)
}

func (p *page) block(margin, text string) { p.text.WriteString(indent(text, margin) + "\n") }

func (p *page) table(rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, escape(cell), "\t")
		}
		fmt.Fprintln(w)
	}
	w.Flush()
	for line := range strings.Lines(aligned.String()) {
		p.text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}
