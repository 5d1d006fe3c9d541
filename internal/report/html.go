package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway"
	"github.com/spillway/spillway/internal/text"
)

//go:embed report.html
var pageTemplate string

// HTML writes the report as one page, which has no script and loads nothing.
func (r *Report) HTML(w io.Writer) error {
	page := template.Must(template.New("").Parse(pageTemplate))
	return page.Execute(w, map[string]any{"Title": r.title(), "Sections": r.sections(), "Charts": r.charts()})
}

// The edges of a chart's plot, within the template's view box of 900 by 170.
const left, right, top, bottom = 70.0, 870.0, 10.0, 145.0

type chart struct {
	Title         string
	Values, Times []tick
	Lines         []line
	// Outages is the outline of the times when the breaker was open.
	Outages string
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Name, Path string
	value      func(Point) *float64
}

func (r *Report) charts() []*chart {
	if len(r.points) < 2 {
		return nil
	}
	var states []line
	for _, state := range []spillway.State{spillway.Pending, spillway.Forwarded, spillway.Unclaimed, spillway.Held, spillway.Dead} {
		if state == spillway.Forwarded && !r.forwards() {
			continue
		}
		states = append(states, line{Name: string(state), value: func(p Point) *float64 { return new(float64(p.States[state])) }})
	}
	count := func(n float64) string { return text.Count(int64(n)) }
	return slices.DeleteFunc([]*chart{
		r.chart("Staged work, in records", 1, count, states...),
		r.chart("Throughput, in records settled a second", 1, count, line{Name: "settled", value: func(p Point) *float64 { return p.Rate }}),
		r.chart("Latency: the mean time of a call", 0.0001, text.Seconds, line{Name: "latency", value: func(p Point) *float64 { return p.LatencySeconds }}),
	}, func(c *chart) bool { return c == nil })
}

// chart returns nil where nothing was measured. least is the smallest step of its axis.
func (r *Report) chart(title string, least float64, label func(float64) string, lines ...line) *chart {
	most := -1.0
	for _, l := range lines {
		for _, p := range r.points {
			if v := l.value(p); v != nil {
				most = max(most, *v)
			}
		}
	}
	if most < 0 {
		return nil
	}
	step := roundUp(max(most/4, least))
	steps := max(1, math.Ceil(most/step))
	from := r.points[0].At
	span := max(r.points[len(r.points)-1].At.Sub(from), 4*time.Second)
	x := func(t time.Time) float64 { return tenths(left + (right-left)*float64(t.Sub(from))/float64(span)) }
	y := func(v float64) float64 { return tenths(bottom - (bottom-top)*v/(steps*step)) }

	c := &chart{Title: title}
	for i := range int(steps) + 1 {
		c.Values = append(c.Values, tick{y(float64(i) * step), label(float64(i) * step)})
	}
	layout := time.TimeOnly
	if span > 24*time.Hour {
		layout = "01-02 15:04"
	}
	for i := range time.Duration(5) {
		t := from.Add(span / 4 * i)
		c.Times = append(c.Times, tick{x(t), t.UTC().Format(layout)})
	}
	for i, p := range r.points[1:] {
		if before := r.points[i]; before.BreakerOpen && !p.AfterGap {
			c.Outages += fmt.Sprintf("M%g %gH%gV%gH%[1]gZ", x(before.At), top, x(p.At), bottom)
		}
	}
	for _, l := range lines {
		var path strings.Builder
		drawing := false
		for _, p := range r.points {
			v := l.value(p)
			if v != nil && drawing && !p.AfterGap {
				fmt.Fprintf(&path, "L%g %g", x(p.At), y(*v))
			} else if v != nil {
				fmt.Fprintf(&path, "M%g %gh0.1", x(p.At), y(*v))
			}
			drawing = v != nil
		}
		c.Lines = append(c.Lines, line{Name: l.Name, Path: path.String()})
	}
	return c
}

// roundUp returns the first of 1, 2, 5, 10, 20... times a power of ten that is at least n.
func roundUp(n float64) float64 {
	power := strconv.Itoa(int(math.Floor(math.Log10(n))))
	var step float64
	for _, digits := range []string{"1e", "2e", "5e", "10e"} {
		step, _ = strconv.ParseFloat(digits+power, 64) // Parsed, since a product would not be exact.
		if step >= n {
			break
		}
	}
	return step
}

func tenths(n float64) float64 { return math.Round(n*10) / 10 }
