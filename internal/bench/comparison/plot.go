package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/bench/chart"
)

// special reports whether the peer makes its calls in an unusual way, which is not drawn.
func (p *peer) special() bool {
	return slices.Contains(extras, p.name) || strings.HasPrefix(p.name, "late")
}

// savePlot draws, for each layout, the times of its first collective and the ratios to C.
func (c *comparison) savePlot() error {
	if c.plot == "" {
		return nil
	}
	var panels [][]chart.Panel
	for _, l := range c.layouts {
		first := collectives[max(slices.IndexFunc(collectives, l.wants), 0)]
		times := chart.Panel{Title: titles[first] + ", " + l.title + ": time of a call", Unit: "µs", Log: true}
		for _, p := range c.peers {
			if p.special() || len(c.workloadsFor(p, l)) == 0 && !p.limited(l) {
				continue
			}
			curve := chart.Curve{Name: strings.ReplaceAll(p.title, "`", "")}
			for _, at := range l.workloads(first, "", 0) {
				micros := l.medianTime(entry{p, at})
				if other := l.medianTime(entry{p, at.as(separate)}); other < micros {
					micros = other
				}
				curve.Points = append(curve.Points, chart.Point{Size: at.size, Value: micros})
			}
			times.Curves = append(times.Curves, curve)
		}
		ratios := chart.Panel{Title: l.title + ": the fastest C library's time over ours", Unit: "ratio", Mark: 1}
		for _, s := range c.series(l) {
			curve := chart.Curve{Name: strings.ReplaceAll(s.title, "`", "")}
			for _, o := range l.outcomes(s) {
				if o.baseline.peer.library != nil && o.ours.size > 0 && !o.ours.peer.special() {
					curve.Points = append(curve.Points, chart.Point{Size: o.ours.size, Value: o.ratio()})
				}
			}
			if curve.Points != nil {
				ratios.Curves = append(ratios.Curves, curve)
			}
		}
		panels = append(panels, []chart.Panel{times, ratios})
	}
	return chart.Save(c.plot, fmt.Sprintf("%s\n%s; float32; medians of %d rounds", c.command, hardware(), c.rounds), panels)
}
