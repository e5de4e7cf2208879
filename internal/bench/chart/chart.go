package chart

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/lockstep/lockstep/internal/bench/results"
)

// A Point is a value at a size in bytes. One whose value is NaN is left out.
type Point struct {
	Size  int
	Value float64
}

// A Curve has the same look as those of its name in the panels above it.
type Curve struct {
	Name string
	// Family, unless it is 0, decides the look instead. A family's curves have one colour in all
	// panels, and those in one panel differ in their dashes and marks.
	Family int
	Points []Point
}

// A Panel is one pair of axes. Sizes are always on a logarithmic scale.
type Panel struct {
	Title, Unit string  // keep the unit short: gonum leaves half its length free above the axes
	Log         bool    // so are the values
	Mark        float64 // a level to draw a line at, unless it is 0
	Curves      []Curve
}

// palette is Okabe and Ito's, which people with any kind of colour vision tell apart.
var palette = []color.RGBA{
	{213, 94, 0, 255}, {0, 114, 178, 255}, {86, 180, 233, 255}, {0, 158, 115, 255},
	{230, 159, 0, 255}, {204, 121, 167, 255}, {0, 0, 0, 255}, {130, 130, 130, 255},
}

const (
	panelWidth, panelHeight = 13 * vg.Centimeter, 9 * vg.Centimeter
	margin                  = 4 * vg.Millimeter
)

// CheckName returns an error unless Save can tell the format from path.
func CheckName(path string) error {
	if f := format(path); f != "svg" && f != "png" {
		return fmt.Errorf("cannot tell the format of %q; end its name with .svg or .png", path)
	}
	return nil
}

func format(path string) string { return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")) }

// Save draws rows of panels, all of one length, with a caption below.
func Save(path, caption string, rows [][]Panel) error {
	if err := CheckName(path); err != nil {
		return err
	}
	caption = printable(caption)
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	names := make([][]string, len(rows[0])) // by column
	plots := make([][]*plot.Plot, len(rows))
	for i, row := range rows {
		for j, panel := range row {
			p, err := panel.plot(&names[j])
			if err != nil {
				return err
			}
			plots[i] = append(plots[i], p)
		}
	}
	style := plot.New().Legend.TextStyle
	style.Font.Size = 9
	tiles := draw.Tiles{
		Rows: len(rows), Cols: len(rows[0]), PadX: margin, PadY: margin,
		PadTop: margin, PadLeft: margin, PadRight: margin, PadBottom: 2*margin + style.Height(caption),
	}
	image, err := draw.NewFormattedCanvas(vg.Length(tiles.Cols)*panelWidth, vg.Length(tiles.Rows)*panelHeight+tiles.PadBottom, format(path))
	if err != nil {
		return err
	}
	canvas := draw.New(image)
	canvas.SetColor(color.White) // or a dark page shows through
	canvas.Fill(canvas.Path())
	for i, row := range plot.Align(plots, tiles, canvas) {
		for j, tile := range row {
			plots[i][j].Draw(tile)
		}
	}
	canvas.FillText(style, vg.Point{X: margin, Y: margin}, caption)
	var file bytes.Buffer
	if _, err := image.WriteTo(&file); err != nil {
		return err
	}
	return os.WriteFile(path, file.Bytes(), 0o666)
}

// plot adds its curves' names to those seen so far, whose order decides their look.
func (panel Panel) plot(names *[]string) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.Y.Label.Text = printable(panel.Title), printable(panel.Unit)
	p.Legend.Top, p.Legend.Left, p.Legend.TextStyle.Font.Size = true, true, 8
	p.Legend.XOffs, p.Legend.YOffs, p.Legend.Padding = vg.Millimeter, -2*vg.Millimeter, 1
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 225}, color.Gray{Y: 225}
	p.Add(grid)
	if panel.Mark != 0 {
		mark := plotter.NewFunction(func(float64) float64 { return panel.Mark })
		mark.Dashes = plotutil.Dashes(1)
		p.Add(mark)
	}
	drawn := map[int]int{} // curves, by family
	for _, curve := range panel.Curves {
		var xys plotter.XYs
		for _, point := range curve.Points {
			if point.Value > 0 || point.Value == 0 && !panel.Log {
				xys = append(xys, plotter.XY{X: math.Log2(float64(max(point.Size, 1))), Y: point.Value})
			}
		}
		if !slices.Contains(*names, curve.Name) {
			*names = append(*names, curve.Name)
		}
		if len(xys) == 0 {
			continue
		}
		line, marks, err := plotter.NewLinePoints(xys)
		if err != nil {
			return nil, err
		}
		look := slices.Index(*names, curve.Name)
		var sibling int
		if curve.Family > 0 {
			look, sibling = curve.Family-1, drawn[curve.Family]
			drawn[curve.Family]++
		}
		line.Color, line.Width, line.Dashes = palette[look%len(palette)], 1.5, plotutil.Dashes(look/len(palette)+sibling)
		marks.Color, marks.Shape = line.Color, plotutil.Shape(look+sibling)
		p.Add(line, marks)
		p.Legend.Add(printable(curve.Name), line, marks)
	}
	p.X.Tick.Marker = plot.TickerFunc(sizeTicks)
	switch {
	case p.Y.Min > p.Y.Max: // nothing is drawn
	case panel.Log:
		p.Legend.Top, p.Legend.Left, p.Legend.XOffs, p.Legend.YOffs = false, false, 0, vg.Millimeter // times rise, and leave that corner
		p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, plot.TickerFunc(decadeTicks)
		p.Y.Min, p.Y.Max = math.Pow(10, math.Floor(math.Log10(p.Y.Min))), math.Pow(10, math.Floor(math.Log10(p.Y.Max))+1)
	default:
		p.Y.Min, p.Y.Max = 0, 1.3*max(p.Y.Max, panel.Mark, 1e-6) // with room for the legend
		p.Y.Tick.Marker = plot.TickerFunc(evenTicks)
	}
	return p, nil
}

// printable replaces what XML does not allow even as an entity. Map replaces invalid UTF-8 too.
func printable(label string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, label)
}

// sizeTicks marks an axis of binary logarithms.
func sizeTicks(lo, hi float64) (ticks []plot.Tick) {
	step := int(hi-lo)/7 + 1
	for power := max(int(math.Ceil(lo)), 0); power <= min(int(hi), 62); power++ {
		tick := plot.Tick{Value: float64(power)}
		if power%step == 0 {
			tick.Label = results.FormatSize(1 << power)
		}
		ticks = append(ticks, tick)
	}
	return ticks
}

// evenTicks marks an axis that starts at 0 in steps of 1, 2 or 5 times a power of ten.
func evenTicks(_, hi float64) (ticks []plot.Tick) {
	power := int(math.Floor(math.Log10(hi / 2)))
	step := math.Pow10(power)
	for _, factor := range []float64{2, 2.5} {
		if hi/step > 8 {
			step *= factor
		}
	}
	for i := 0.0; i*step <= hi; i++ {
		ticks = append(ticks, plot.Tick{Value: i * step, Label: strconv.FormatFloat(i*step, 'f', max(-power, 0), 64)})
	}
	return ticks
}

func decadeTicks(lo, hi float64) (ticks []plot.Tick) {
	for power := int(math.Round(math.Log10(lo))); power <= int(math.Round(math.Log10(hi))); power++ {
		ticks = append(ticks, plot.Tick{Value: math.Pow10(power), Label: strconv.FormatFloat(math.Pow10(power), 'f', -1, 64)})
	}
	return ticks
}
