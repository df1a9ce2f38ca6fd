use tempfile::TempDir;

use super::*;

const XML: &str = "<annotation>
  <size><width>128</width><height>64</height></size>
  <object>
    <name>red cell</name>
    <difficult>0</difficult>
    <bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>40</ymax></bndbox>
  </object>
</annotation>
";
const CELL: Object = Object { corners: [5.0, 10.0, 25.0, 20.0], class: 0, is_difficult: false };

/// Trains on the images `a` and `b`, and tests on `b`. Then `changed` replaces one file.
fn read_with(changed: &str, bytes: impl AsRef<[u8]>) -> Result<Dataset> {
    let folder = TempDir::new()?;
    let path = |name: &str| folder.path().join(name);
    ["Annotations", "JPEGImages", "ImageSets/Main"]
        .iter()
        .try_for_each(|it| fs::create_dir_all(path(it)))?;
    for (name, extension) in [("a", "jpg"), ("b", "png")] {
        image::RgbImage::new(128, 64).save(path(&format!("JPEGImages/{name}.{extension}")))?;
        fs::write(path(&format!("Annotations/{name}.xml")), XML)?;
    }
    fs::write(path("ImageSets/Main/train.txt"), "a\nb\n")?;
    fs::write(path("ImageSets/Main/test.txt"), "b\n")?;
    fs::write(path(changed), bytes)?;
    read(folder.path(), 64)
}

fn annotated(xml: impl AsRef<[u8]>) -> Result<Dataset> {
    read_with("Annotations/a.xml", xml)
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

#[track_caller]
fn assert_refused(result: Result<Dataset>, words: &[&str]) {
    let message = format!("{:#}", result.err().expect("it was accepted"));
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not in: {message}");
}

#[test]
fn every_spelling_of_an_annotation_gives_the_same_object() -> Result<()> {
    let part = "<part><name>rim</name><bndbox><xmin>1</xmin></bndbox></part><name>";
    let spellings = [
        XML.to_owned(),
        format!("\u{feff}{XML}"),
        format!("\n  <?xml version=\"1.0\" encoding=\"UTF-16\"?>\n<!DOCTYPE annotation>{XML}"),
        XML.replace('\n', "\r\n"),
        XML.replace(">10<", ">10.0<").replace(">20<", ">\n 2e1\u{a0}<").replace(">50<", ">50,0<"),
        XML.replace(">red cell<", "> <!-- checked -->red  <![CDATA[cell]]>\t<"),
        XML.replace("xmin", "swap").replace("xmax", "xmin").replace("swap", "xmax"),
        XML.replace("<annotation>", "<Annotation xmlns='voc'>")
            .replace("/annotation", "/Annotation"),
        XML.replace("<name>", part).replace("<difficult>0</difficult>", ""),
        XML.replace("<object>", "<objects><object>").replace("</object>", "</object></objects>"),
        XML.replace(">128<", ">0<").replace(">0</d", ">False</d"),
    ];
    let with_path = XML.replace("<size>", "<path>C:\\José</path><size>");
    for xml in spellings.map(String::into_bytes).into_iter().chain([utf16(XML), latin1(&with_path)])
    {
        let shown = String::from_utf8_lossy(&xml).into_owned();
        let data = annotated(xml).context(shown.clone())?;
        assert_eq!(data.classes, ["red cell"], "{shown}");
        assert_eq!(data.train[0].objects, [CELL], "{shown}");
        assert_eq!(data.train[0].image.dimensions(), (64, 32));
    }
    Ok(())
}

#[test]
fn a_declared_encoding_is_used_and_classes_are_sorted() -> Result<()> {
    let xml = XML.replace("red cell", "célula");
    let data = annotated(latin1(&format!("<?xml version='1.0' encoding='ISO-8859-1'?>{xml}")))?;
    assert_eq!(data.classes, ["célula", "red cell"]);
    assert_eq!([data.train[0].objects[0].class, data.test[0].objects[0].class], [0, 1]);
    assert_eq!(annotated(xml.replace('é', "e\u{301}"))?.classes[0], "célula");
    assert_refused(annotated(latin1(&xml)), &["a.xml", "line 3", "UTF-8"]);
    Ok(())
}

#[test]
fn boxes_are_cut_to_the_image_and_those_with_no_area_are_left_out() -> Result<()> {
    let objects = |xml: String| annotated(xml).map(|mut data| data.train.remove(0).objects);
    let overhanging = XML.replace(">10<", ">-3<").replace(">40<", ">70.5<").replace(">0<", ">1<");
    let expected = Object { corners: [0.0, 10.0, 25.0, 32.0], class: 0, is_difficult: true };
    assert_eq!(objects(overhanging)?, [expected]);
    assert_eq!(objects(XML.replace(">50<", ">10<"))?, []);
    assert_eq!(objects(XML.replace(">20<", ">90<").replace(">40<", ">99<"))?, []);
    assert_eq!(objects("<annotation/>".into())?, []);
    Ok(())
}

#[test]
fn a_faulty_annotation_is_named_with_its_cause() {
    let faults = [
        (XML.replace(">50<", ">fifty<"), "line 3: its <xmax> is \"fifty\""),
        (XML.replace(">50<", ">NaN<"), "<xmax> is \"NaN\""),
        (XML.replace(">50<", ">1,024<"), "<xmax> is \"1,024\""),
        (XML.replace("<ymin>20</ymin>", ""), "no <ymin>"),
        (XML.replace("<ymin>", "<ymin>3</ymin><ymin>"), "more than one <ymin>"),
        (XML.replace("red cell", " "), "<name> is empty"),
        (XML.replace(">0<", ">maybe<"), "<difficult> is \"maybe\""),
        (XML.replace("red cell", "salt & pepper"), "not valid XML"),
        (XML[..100].to_owned(), "not valid XML"),
        (XML.replace("annotation", "dataset"), "<dataset>"),
        (String::new(), "empty"),
    ];
    for (xml, cause) in faults {
        assert_refused(annotated(xml), &["a.xml", cause]);
    }
}

#[test]
fn lists_load_however_they_were_saved() -> Result<()> {
    for list in [
        "\u{feff}a\r\nb".into(),
        " a \r\rb\t\n\n".into(),
        "a.jpg\nb.xml\n".into(),
        utf16("a\r\nb\r\n"),
    ] {
        assert_eq!(read_with("ImageSets/Main/train.txt", list)?.train.len(), 2);
    }
    Ok(())
}

#[test]
fn a_faulty_folder_is_named_with_its_cause() {
    let list = "ImageSets/Main/test.txt";
    assert_refused(read_with(list, "b\r\nc\r\n"), &["test.txt, line 2", "JPEGImages", "\"c\""]);
    assert_refused(read_with(list, "\n"), &["test.txt names no image"]);
    assert_refused(read_with("Annotations/b.xml", "<annotation/>"), &["no image of", "test.txt"]);
    assert_refused(read_with("JPEGImages/a.jpg", "not a picture"), &["cannot read", "a.jpg"]);
    assert_refused(read(Path::new("no/such/folder"), 64), &["no/such/folder"]);
    assert_refused(read(TempDir::new().unwrap().path(), 64), &["cannot read", "train.txt"]);
}
