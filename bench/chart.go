package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// Mid-tones on no background, which read on a light page and on a dark one.
const (
	inkColor    = "#757f8a"
	aheadColor  = "#2f81f7"
	behindColor = "#d1742f"
)

// The layout, in pixels.
const (
	chartWidth = 800
	plotLeft   = 370
	plotWidth  = 380
	plotTop    = 52
	lineHeight = 24
)

// chart draws a bar for each row against River, from 1× to how many times better
// we did. The scale is logarithmic, so twice and half as good are equally long.
func chart(lines []line) string {
	low, high := 0.0, 1.0 // the ends of the axis, as powers of two
	for _, l := range lines {
		power := math.Log2(l.timesBetter())
		low, high = min(low, math.Floor(power)), max(high, math.Ceil(power))
	}
	x := func(power float64) float64 { return plotLeft + plotWidth*(power-low)/(high-low) }
	bottom := plotTop + lineHeight*len(lines)

	const title = "How many times better than River: more jobs a second, a shorter wait, or less WAL"
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13" fill="%[3]s">
<title>%[4]s</title>
<text x="4" y="18" font-weight="600">%[4]s</text>
`, chartWidth, bottom+4, inkColor, title)
	for power := low; power <= high; power++ {
		fmt.Fprintf(&b, `<text x="%.1[1]f" y="%[2]d" text-anchor="middle">%[3]s×</text><path d="M%.1[1]f %[4]dV%[5]d" stroke="%[6]s" opacity="0.3"/>`+"\n",
			x(power), plotTop-8, number(math.Exp2(power)), plotTop, bottom, inkColor)
	}
	for i, l := range lines {
		y, power, color := plotTop+lineHeight*i, math.Log2(l.timesBetter()), aheadColor
		if power < 0 {
			color = behindColor
		}
		left, right := x(min(power, 0)), x(max(power, 0))
		fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end">%s</text>`, plotLeft-10, y+16, html.EscapeString(strings.ReplaceAll(l.Title, "`", "")))
		fmt.Fprintf(&b, `<rect x="%.1f" y="%d" width="%.1f" height="16" rx="2" fill="%s"/>`, left, y+4, max(1, right-left), color)
		fmt.Fprintf(&b, `<text x="%.1f" y="%d">%.1f×</text>`+"\n", right+6, y+16, l.timesBetter())
	}
	return b.String() + "</svg>\n"
}

// timesBetter is the ratio, inverted where less is better.
func (f finding) timesBetter() float64 {
	if f.Target.lowerIsBetter() {
		return 1 / *f.Ratio
	}
	return *f.Ratio
}
