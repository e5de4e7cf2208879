// Package trace records every call of every rank, for LOCKSTEP_TRACE.
//
// Each rank writes a part of its own as it goes, so that little is lost when it is
// killed and no file is shared between hosts. Merge joins the parts into a timeline in
// Chrome's trace event format, which Perfetto opens, and a summary.
package trace
