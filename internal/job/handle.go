package job

// A Handle is what a dist.Group embeds, so that the module's other packages can reach
// its Group. It adds nothing to the public API.
type Handle struct{ group *Group }

// HandleOf returns the handle of g.
func HandleOf(g *Group) Handle { return Handle{g} }

func (h Handle) open() *Group { return h.group }

// Of returns what a dist.Group runs on. That must have come from Init, NewGroup or Split.
func Of(g interface{ open() *Group }) *Group { return g.open() }
