"""What people read: tables, the terminal's summary, the HTML page and the dashboard."""
