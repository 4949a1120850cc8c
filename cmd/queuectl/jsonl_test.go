package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func utf16(t *testing.T, order unicode.Endianness, bom unicode.BOMPolicy, text string) string {
	encoded, err := unicode.UTF16(order, bom).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const clean = `{"kind":"é","payload":"Zoë 🙂"}` + "\n" + `{"kind":"b","payload":"\ufffd"}` + "\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"no last newline": strings.TrimSpace(clean),
		"CRLF":            crlf,
		"blank lines":     "\n" + strings.ReplaceAll(clean, "\n", " \n\t\r\n\n"),
		"byte-order mark": "\ufeff" + clean,
		"PowerShell":      utf16(t, unicode.LittleEndian, unicode.UseBOM, crlf),
		"UTF-16BE":        utf16(t, unicode.BigEndian, unicode.UseBOM, clean),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCLI(t)
			c.piping(text).ok("jobs", "insert")
			var got []string
			for _, job := range c.jobs() {
				got = append(got, job.Kind+" "+string(job.RawPayload))
			}
			assert.Equal(t, []string{`é "Zoë 🙂"`, `b "\ufffd"`}, got)
		})
	}
}

func TestTimesAsToolsWriteThem(t *testing.T) {
	t.Parallel()
	for _, text := range []string{"2030-01-31T09:00:00Z", "2030-01-31T10:00:00.000+01:00", "2030-01-31T10:00:00+0100", "2030-01-31 10:00:00+01"} {
		var got timestamp
		require.NoError(t, got.UnmarshalText([]byte(text)))
		assert.Equal(t, time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC), time.Time(got).UTC())
	}
}

func firstError(r io.Reader) error {
	for _, err := range readJobs(r) {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestBadLinesNameTheirCause(t *testing.T) {
	t.Parallel()
	const start = `{"kind":"a","payload":1,`
	for line, want := range map[string]string{
		`kind,payload`:                               "must be an object",
		`[` + goodLine:                               "JSON array",
		`{`:                                          "on one line",
		`{"kind":"a","payload":{`:                    "on one line",
		`{'kind':'a'}`:                               "not valid JSON",
		start + `}`:                                  "not valid JSON",
		`{"kind":"a","payload":1}` + "\r{}":          "ended by LF or CRLF",
		`{"payload":1}`:                              `"kind" is missing`,
		`{"kind":"a"}`:                               `"payload" is missing`,
		`{"kind":"a","payload":"caf` + "\xe9\"}":     "save the file as UTF-8",
		start + `"priorty":1}`:                       `unknown field "priorty"`,
		start + `"Queue":"q"}`:                       `unknown field "Queue"`,
		start + `"kind":"b"}`:                        `"kind" is given twice`,
		start + `"priority":"1"}`:                    `"priority" must be a whole number`,
		start + `"group":7}`:                         `"group" must be a string`,
		start + `"group":"\ud800"}`:                  "surrogate",
		start + `"delay":60}`:                        `"delay" must be a string such as "90s"`,
		start + `"delay":"soon"}`:                    `"soon" is not a duration`,
		start + `"run_at":"2030-01-02T09:00"}`:       "not a time with a zone",
		start + `"debounce":"1s"}`:                   `need a "unique_key"`,
		start + `"max_wait":"1s"}`:                   `needs "debounce"`,
		start + `"debounce":"1s","delay":"1s"}`:      "only one of",
		start + `"debounce":"1s","unique_for":"1s"}`: "not both",
	} {
		err := firstError(strings.NewReader(goodLine + "\n" + line + "\n" + goodLine))
		require.ErrorContains(t, err, "line 3: ", line)
		assert.Contains(t, err.Error(), want)
	}
}

func TestDamagedUTF16IsRefused(t *testing.T) {
	t.Parallel()
	whole := utf16(t, unicode.LittleEndian, unicode.UseBOM, `{"kind":"a","payload":"X"}`)
	require.ErrorContains(t, firstError(strings.NewReader(strings.Replace(whole, "X\x00", "\x00\xd8", 1))), "damaged text")
	require.ErrorContains(t, firstError(strings.NewReader(whole[2:])), "UTF-16 without a byte-order mark")
}

// endless is a line that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("x", len(p))), nil }

func TestOverlongLineIsRefusedWithoutReadingOn(t *testing.T) {
	t.Parallel()
	assert.ErrorContains(t, firstError(io.MultiReader(strings.NewReader(goodLine), endless{})), "line 2: it is over 16 MiB")
}
