//! The page's tables of brokers as bars, in SVG. Each table has its own scale.

use std::fmt::Write;

use crate::table::figure;

const LABEL_WIDTH: f64 = 300.0;
const BAR_WIDTH_MAX: f64 = 380.0;
const ROW_HEIGHT: usize = 20;

struct Bars<'a> {
    title: &'a str,
    unit: &'a str,
    rows: Vec<(&'a str, f64)>,
}

impl Bars<'_> {
    /// Reads back what `Table::markdown` wrote. Other paragraphs give `None`.
    fn read<'a>(caption: &'a str, table: &'a str) -> Option<Bars<'a>> {
        let title = caption.lines().last()?.split_once("; medians")?.0;
        let mut lines = table.lines().filter_map(|line| {
            let mut cells = line.strip_prefix("| ")?.split(" | ");
            Some((cells.next()?, cells.nth(1)?))
        });
        let ("Contender", unit) = lines.next()? else { return None };
        let rows = lines.map(|(name, value)| Some((name, value.replace(',', "").parse().ok()?)));
        Some(Bars { title, unit, rows: rows.collect::<Option<_>>()? })
    }
}

pub fn draw(page: &str) -> String {
    let paragraphs: Vec<&str> = page.split("\n\n").collect();
    let tables = paragraphs.windows(2).filter_map(|pair| Bars::read(pair[0], pair[1]));
    let (mut shapes, mut y) = (String::new(), 0);
    let mut add = |shape: String| writeln!(shapes, "{shape}").expect("it is a string");
    for Bars { title, unit, rows } in tables {
        y += 2 * ROW_HEIGHT - 8;
        add(format!(r#"<text x="12" y="{y}" font-weight="bold">{title}: {unit}</text>"#));
        let longest = rows.iter().map(|&(_, value)| value).fold(f64::MIN_POSITIVE, f64::max);
        for (name, value) in rows {
            y += ROW_HEIGHT;
            let width = (BAR_WIDTH_MAX * value / longest).max(1.0);
            let colour = if name.starts_with("Plainsail") { "#1663b8" } else { "#9aa8ba" };
            add(format!(
                r#"<text x="{}" y="{y}" text-anchor="end">{name}</text>"#,
                LABEL_WIDTH - 8.0
            ));
            add(format!(
                r#"<rect x="{LABEL_WIDTH}" y="{}" width="{width:.1}" height="14" fill="{colour}"/>"#,
                y - 12
            ));
            add(format!(
                r#"<text x="{:.1}" y="{y}">{}</text>"#,
                LABEL_WIDTH + width + 6.0,
                figure(value)
            ));
        }
    }
    let (width, height) = (LABEL_WIDTH + BAR_WIDTH_MAX + 100.0, y + ROW_HEIGHT);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13" fill="#1b2430">
<rect width="100%" height="100%" fill="#fff"/>
{shapes}</svg>
"##
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_chart_in_the_docs_shows_the_figures_of_its_page() {
        let chart = super::draw(include_str!("../../../docs/performance.md"));
        assert!(chart.contains(">RabbitMQ quorum<"));
        assert!(chart == include_str!("../../../docs/performance.svg"), "run `compare` again");
    }
}
