package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	serveIfWorker()
	os.Exit(m.Run())
}

func TestTinyRun(t *testing.T) {
	t.Parallel()
	names := []string{"workoff-1000", "tx", "results", "failures", "proxy", "insert-unique", "insert-tx", "processes", "debounce", "unknown-kind", "soak"}
	o := &options{
		only: *regexp.MustCompile(`^(` + strings.Join(names, "|") + `)$`), variants: *regexp.MustCompile(""),
		runs: 1, soakRuns: 1, scale: 0.002, uncut: true,
		peers: true, settings: map[string]string{"fsync": "off"}, out: filepath.Join(t.TempDir(), "out.json"),
	}
	earlier := report{[]result{{Name: "processes", Method: "replaced"}, {Name: "kept", Order: 1000}}}
	require.NoError(t, earlier.write(o.out))

	measured, err := runScenarios(t.Context(), o)
	require.NoError(t, err)
	saved, err := readReport(o.out)
	require.NoError(t, err)
	require.Len(t, measured.Scenarios, len(names))
	assert.Equal(t, append(measured.Scenarios, earlier.Scenarios[1]), saved.Scenarios)

	for _, res := range measured.Scenarios {
		assert.Equal(t, o.settings, res.Environment.Settings)
		require.NotEmpty(t, res.Rows, res.Name)
		for _, f := range res.Rows {
			assert.Equal(t, f.Target != target{}, f.Met != nil, f.Title)
			if f.Relative {
				require.NotNil(t, f.Ratio, f.Title)
				assert.Positive(t, f.Ours.Median, f.Title)
				assert.InEpsilon(t, f.Ours.Median/f.Baselines[0].Median, *f.Ratio, 1e-9, f.Title)
			}
			if f.Ours.Metric == roundTrip {
				assert.GreaterOrEqual(t, f.Ours.Median, 1.0, "the proxy delays every reply")
			}
			assert.Equal(t, 1, strings.Count(shortTable(saved.headlines())+fullTable(saved.otherLines()), "| "+f.Title+" |"), f.Title)
		}
	}
	var drawn struct {
		Bars []struct{} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal([]byte(chart(saved.headlines())), &drawn))
	assert.Len(t, drawn.Bars, 7, "the scenarios against River")
}

func TestPagesShowTheResults(t *testing.T) {
	t.Parallel()
	rep, err := readReport("results.json")
	require.NoError(t, err)
	files, err := rep.pages()
	require.NoError(t, err)
	for path, want := range files {
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, want, string(got), "%s is out of date; run go run . -render results.json", path)
	}
}

func TestFillSection(t *testing.T) {
	t.Parallel()
	got, err := fillSection("a\n<!-- begin x -->\nold\n<!-- end x -->\nb\n", "x", "new\n")
	require.NoError(t, err)
	assert.Equal(t, "a\n<!-- begin x -->\n\nnew\n\n<!-- end x -->\nb\n", got)

	_, err = fillSection("<!-- end x -->\n<!-- begin x -->\n", "x", "new\n")
	assert.ErrorContains(t, err, "<!-- end x -->")
}

func TestArithmetic(t *testing.T) {
	t.Parallel()
	samples := map[string][]sample{
		"a": {{"m": 9000}, {"m": 1000}, {"m": 6000}},
		"b": {{"m": 1000}, {"m": 3000}},
		"c": {{"m": 1500, cutOff: 5}},
	}
	const a, b, c = "6,000 (1,000–9,000)", "b: 2,000 (1,000–3,000)", "c: 1,500 in its first 5 s"
	for _, tc := range []struct {
		baselines []string
		target    target
		want      []string
	}{
		{[]string{"c", "b"}, atLeast(3), []string{a, b + "<br>" + c, "3.00×", "≥ 3×", "met"}},
		{[]string{"b"}, atLeast(3.1), []string{a, b, "3.00×", "≥ 3.1×", "**missed**"}},
		{[]string{"b", "c"}, below(4), []string{a, c + "<br>" + b, "4.00×", "< 4×", "**missed**"}},
		{[]string{"b"}, target{}, []string{a, b, "3.00×", "", ""}},
		{[]string{"not measured"}, atLeast(3), []string{a, "", "", "≥ 3×", ""}},
		{nil, atMost(7000), []string{a, "", "", "≤ 7,000", "met"}},
	} {
		res := summarize(scenario{rows: []row{{variant: "a", metric: "m", baselines: tc.baselines, target: tc.target}}}, samples)
		assert.Equal(t, tc.want, res.Rows[0].cells()[2:])
	}

	var w waits
	for ms := 200; ms > 0; ms-- {
		w.all = append(w.all, time.Duration(ms)*time.Millisecond)
	}
	assert.Equal(t, []float64{100, 198, 200}, []float64{w.percentile(50), w.percentile(99), w.percentile(100)})
}

// A row that named no variant would drop out of the table unnoticed.
func TestRowsNameVariants(t *testing.T) {
	t.Parallel()
	for _, name := range headlines {
		assert.True(t, slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == name }), "no scenario is named %q", name)
	}
	for _, s := range scenarios {
		for _, r := range s.rows {
			for _, name := range append([]string{r.variant}, r.baselines...) {
				assert.True(t, slices.ContainsFunc(s.variants, func(v variant) bool { return v.name == name }), "%s lacks %q", s.name, name)
			}
		}
	}
}

func TestJobSize(t *testing.T) {
	t.Parallel()
	for _, job := range []noop{newJob(0), stampedJob(0)} {
		text, err := json.Marshal(job)
		require.NoError(t, err)
		assert.InDelta(t, 110, len(text), 10)
	}
}
